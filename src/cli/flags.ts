import { type Command, InvalidArgumentError, Option } from 'commander';
import { RETRY_RULES } from '../retry/policy.ts';
import type { Rule } from '../retry/rules.ts';
import { parseDuration } from './duration.ts';
import { problemOf } from './exit.ts';

type Parser<T> = (text: string) => T;

function invalid(expected: string): never {
  throw new InvalidArgumentError(`It must be ${expected}.`);
}

export function duration(text: string): number {
  return parseDuration(text) ?? invalid('a duration with its unit, such as 250ms, 1.5s or 1h30m');
}

/** `Number` alone would read an empty argument as 0. */
function number(text: string): number {
  return text.trim() ? Number(text) : NaN;
}

function listOf<T>(parse: Parser<T>): Parser<T[]> {
  return (text) => text.split(',').map((item) => parse(item.trim()));
}

/** A parser that also holds the value to a rule. */
export function checked(
  [accepts, expected]: Rule,
  parse: Parser<unknown> = number,
): Parser<unknown> {
  return (text) => {
    const value = parse(text);
    return accepts(value) ? value : invalid(expected.replace('milliseconds', 'a duration'));
  };
}

/** Adds to the codes of the same flag given earlier. */
export function exitCodes(text: string, earlier: number[] = []): number[] {
  const codes = listOf(number)(text);
  return codes.every((code) => Number.isInteger(code) && code >= 1 && code <= 255)
    ? [...earlier, ...codes]
    : invalid('exit codes from 1 to 255, separated by commas');
}

/** Adds to the patterns of the same flag given earlier. */
export function patterns(text: string, earlier: RegExp[] = []): RegExp[] {
  // These are what a variable that was not set leaves, with quotes and without.
  if (!text || text === '--') invalid('a regular expression that is not empty');
  try {
    const source = text.replace(/^\(\?i\)/, '');
    return [...earlier, new RegExp(source, source === text ? 'g' : 'gi')];
  } catch (error) {
    return invalid(`a JavaScript regular expression (${problemOf(error).split(': ').pop()})`);
  }
}

function jitter(text: string): unknown {
  return text.includes(',') ? listOf(number)(text.replace(/^\[(.*)\]$/, '$1')) : text;
}

const SCHEDULE_FLAGS: [flag: string, parse: Parser<unknown>, help: string][] = [
  [
    '--max-attempts <count>',
    number,
    'most attempts, the first included, or Infinity (default: 8, or no limit with --total-timeout)',
  ],
  ['--base-delay <duration>', duration, 'target of the first wait (default: 200ms)'],
  ['--factor <number>', number, 'growth of the target after each retry (default: 2)'],
  ['--backoff <durations>', listOf(duration), 'each target in turn, as in 1s,5s,30s'],
  ['--jitter <kind>', jitter, 'full, equal, none, decorrelated or low,high (default: full)'],
  ['--max-delay <duration>', duration, 'longest wait (default: 50 times the base delay)'],
  ['--min-delay <duration>', duration, 'shortest wait (default: 0)'],
  ['--attempt-timeout <duration>', duration, 'limit on one attempt'],
  ['--total-timeout <duration>', duration, 'limit on all attempts and waits together'],
];

export function withScheduleFlags(command: Command): Command {
  command.optionsGroup('Schedule:');
  for (const [flag, parse, help] of SCHEDULE_FLAGS) {
    const option = new Option(flag, help);
    command.addOption(
      option.argParser(checked(RETRY_RULES[option.attributeName()] as Rule, parse)),
    );
  }
  return command.optionsGroup('Options:');
}
