import { DEFAULT_POLICY, resolvePolicy } from '../retry/policy.ts';
import {
  BOOLEAN,
  check,
  DURATION,
  isDuration,
  type Rule,
  refuse,
  STRING,
  without,
} from '../retry/rules.ts';
import { TRAFFIC_RULES } from '../traffic/options.ts';
import { expectedCalls } from './arrivals.ts';
import { LONGEST_RUN, type Recurring, type Scenario } from './scenario.ts';

const MOST_CALLS = 500_000;
const DAY = 86_400_000;
const MOST_PERIODS = 1000;

/** Checks the value found at `key`, and names that key if it is wrong. */
type Parser = (key: string, value: unknown) => void;

const RECORD: Rule = [
  (value) => typeof value === 'object' && !!value && !Array.isArray(value),
  'an object',
];

function rule(expected: Rule): Parser {
  return (key, value) => check(key, value, expected);
}

function between(least: number, most: number, kind = 'a number'): Parser {
  return rule([
    (value) =>
      typeof value === 'number' &&
      value >= least &&
      value <= most &&
      (kind === 'a number' || Number.isInteger(value)),
    `${kind} from ${least} to ${most}`,
  ]);
}

function whole(least: number, most: number): Parser {
  return between(least, most, 'a whole number');
}

function record(required: Record<string, Parser>, optional: Record<string, Parser> = {}): Parser {
  const parsers = { ...required, ...optional };
  return (key, value) => {
    check(key || 'a scenario', value, RECORD);
    const fields = value as Record<string, unknown>;
    const path = (name: string): string => (key ? `${key}.${name}` : name);
    const stray = Object.keys(fields).find((name) => !Object.hasOwn(parsers, name));
    if (stray !== undefined) {
      refuse(`unknown key ${path(stray)}; the keys there are ${Object.keys(parsers).join(', ')}`);
    }
    for (const [name, parse] of Object.entries(parsers)) {
      if (fields[name] === null) refuse(`${path(name)} must not be null`);
      if (fields[name] !== undefined) parse(path(name), fields[name]);
      else if (name in required) refuse(`${path(name)} is missing`);
    }
  };
}

/** `withKey` if the value has `name`, and otherwise `other`. */
function either(name: string, withKey: Parser, other: Parser): Parser {
  return (key, value) => (Object.hasOwn(Object(value), name) ? withKey : other)(key, value);
}

function ordered(parse: Parser, low: string, high: string): Parser {
  return (key, value) => {
    parse(key, value);
    const { [low]: from = 0, [high]: to = Infinity } = value as Record<string, number>;
    if (from > to) refuse(`${key}.${high} must not be below ${key}.${low}`);
  };
}

/** A period with these further keys, which may recur. */
function recurring(optional: Record<string, Parser> = {}): Parser {
  const time = rule(DURATION);
  const parse = record({ from: time }, { to: time, every: between(1, DAY), ...optional });
  return (key, value) => {
    ordered(parse, 'from', 'to')(key, value);
    const { from, to, every } = value as Recurring;
    if (every === undefined) return;
    if (to === undefined) refuse(`${key}.every needs ${key}.to, the end of the first period`);
    if (every <= to - from) refuse(`${key}.every must be above the period's length, ${to - from}`);
  };
}

function listOf(parse: Parser): Parser {
  return (key, value) => {
    const isList = (list: unknown): boolean => Array.isArray(list) && list.length <= MOST_PERIODS;
    check(key, value, [isList, `a list of at most ${MOST_PERIODS}`]);
    for (const [index, item] of (value as unknown[]).entries()) parse(`${key}[${index}]`, item);
  };
}

function parseOptions(key: string, value: unknown): void {
  check(key, value, RECORD);
  const rules = without(TRAFFIC_RULES, 'clock', 'random', 'signal', 'observer', 'share');
  try {
    resolvePolicy(DEFAULT_POLICY, value as object, rules);
  } catch (error) {
    refuse((error as Error).message.replace('dasi:', `in ${key},`));
  }
}

function scenarioParser(): Parser {
  const duration = rule(DURATION);
  const positive = rule([(value) => isDuration(value) && value > 0, 'a number above 0']);
  const share = between(0, 1);
  const periods = listOf(ordered(record({ from: duration }, { to: duration }), 'from', 'to'));
  const spread = either(
    'mean',
    record({ mean: duration, deviation: duration }),
    ordered(record({ min: positive, max: positive }), 'min', 'max'),
  );
  const latency: Parser = (key, value) => (RECORD[0](value) ? spread : duration)(key, value);
  const status = whole(400, 599);
  const wait = between(0, DAY);
  const waitOrTrue = rule([
    (value) => BOOLEAN[0](value) || (isDuration(value) && value <= DAY),
    `a boolean, or a number from 0 to ${DAY}`,
  ]);
  const reply = (retryAfter: Parser): Parser => record({}, { status, retryAfter, latency });
  const changeable = {
    latency,
    failureShare: share,
    rateLimit: record({ rate: positive, burst: between(1, 1e9) }, { refusalsCount: rule(BOOLEAN) }),
    quota: record({ limit: whole(1, 1e9), per: whole(1, DAY) }),
    connections: whole(1, 1e9),
  };
  const dependency = record(
    {},
    {
      ...changeable,
      poisonShare: share,
      outages: listOf(recurring()),
      queue: record(
        { rate: positive },
        { workers: whole(1, 100_000), spread: between(1, 1000), stalls: periods },
      ),
      timeout: positive,
      contended: rule(BOOLEAN),
      status,
      errors: record(
        {},
        {
          limit: reply(waitOrTrue),
          outage: reply(waitOrTrue),
          failure: reply(wait),
          poison: reply(wait),
        },
      ),
      changes: listOf(recurring({ ...changeable, queue: record({ rate: positive }) })),
    },
  );
  const surge = ordered(record({ from: duration, rate: positive }, { to: duration }), 'from', 'to');
  const arrivals = either(
    'count',
    record({ count: whole(1, MOST_CALLS) }),
    record({ rate: positive, duration: between(1, DAY) }, { surges: listOf(surge) }),
  );
  return record(
    { arrivals, dependency },
    {
      description: rule(STRING),
      processes: whole(1, 10_000),
      layers: whole(1, 10),
      options: parseOptions,
      lostAfter: between(1, LONGEST_RUN),
    },
  );
}

/** Checks plain data as a scenario. A mistake throws a `TypeError` that names its key. */
export function parseScenario(value: unknown): Scenario {
  scenarioParser()('', value);
  const { queue, changes = [] } = (value as Scenario).dependency;
  const index = changes.findIndex((change) => change.queue && !queue);
  if (index >= 0) refuse(`dependency.changes[${index}].queue needs dependency.queue`);
  const calls = expectedCalls(value as Scenario);
  if (calls > MOST_CALLS) {
    refuse(`arrivals come to ${Math.round(calls)} calls, and the limit is ${MOST_CALLS}`);
  }
  return value as Scenario;
}
