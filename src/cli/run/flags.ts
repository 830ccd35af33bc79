import { parseArgs } from 'node:util';
import {
  duration,
  exitCodes,
  type Flag,
  kebabCase,
  SCHEDULE_FLAGS,
  type ScheduleFlags,
} from '../flags.ts';

export interface RunFlags extends ScheduleFlags {
  retryOn?: number[];
  stopOn?: number[];
  killAfter?: number;
  stream?: boolean;
  quiet?: boolean;
}

const CODES = { kind: 'codes', parse: exitCodes };

export const RUN_FLAGS: Flag[] = [
  { name: 'retryOn', value: CODES, help: 'retry only these exit codes, as in 1,75' },
  { name: 'stopOn', value: CODES, help: 'never retry these exit codes' },
  {
    name: 'killAfter',
    value: { kind: 'duration', parse: duration },
    help: 'time to stop in before KILL is sent (default: 5s)',
  },
  { name: 'stream', help: "pass stdout on as it comes, a failed attempt's too" },
  { name: 'quiet', short: 'q', help: 'print no line for a retry or for giving up' },
];

/**
 * Reads `run [flags] -- command` without commander, whose start-up scripts would pay for on every
 * line. Anything else, a mistake or `--help` included, gives `undefined` and is left to commander.
 */
export function readUsualRun(
  argv: string[],
): [program: string, args: string[], flags: RunFlags] | undefined {
  const end = argv.indexOf('--');
  const [program, ...args] = argv.slice(end + 1);
  if (argv[0] !== 'run' || end < 0 || program === undefined) return undefined;
  try {
    return [program, args, readFlags(argv.slice(1, end))];
  } catch {
    return undefined;
  }
}

function readFlags(args: string[]): RunFlags {
  const known = new Map(
    [...SCHEDULE_FLAGS, ...RUN_FLAGS].map((flag) => [kebabCase(flag.name), flag]),
  );
  const options = Object.fromEntries(
    [...known].map(([long, { short, value }]) => [
      long,
      { type: value ? 'string' : 'boolean', ...(short && { short }) } as const,
    ]),
  );
  const flags: Record<string, unknown> = {};
  for (const token of parseArgs({ args, options, tokens: true }).tokens) {
    if (token.kind !== 'option') continue;
    const { name, value } = known.get(token.name) as Flag;
    flags[name] = value ? value.parse(token.value as string, flags[name]) : true;
  }
  return flags;
}
