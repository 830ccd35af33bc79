export { type ScenarioName, scenarios } from './simulate/built-in.ts';
export { parseScenario } from './simulate/parse.ts';
export type { Series, SimulationResult } from './simulate/recorder.ts';
export type { Dependency, Latency, Period, Scenario } from './simulate/scenario.ts';
export { type SimulateOptions, type Strategy, simulate } from './simulate/simulate.ts';
