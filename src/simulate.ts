export { type ScenarioName, scenarios } from './simulate/built-in.ts';
export type { Strategy } from './simulate/drive.ts';
export { parseScenario } from './simulate/parse.ts';
export type { Series, SimulationResult } from './simulate/recorder.ts';
export type {
  Change,
  Dependency,
  ErrorReply,
  Latency,
  Period,
  Recurring,
  Scenario,
  Stream,
} from './simulate/scenario.ts';
export { type SimulateOptions, simulate } from './simulate/simulate.ts';
