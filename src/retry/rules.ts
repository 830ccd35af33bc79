/** What an option accepts: a test, and the words for it. */
export type Rule = readonly [accepts: (value: unknown) => boolean, expected: string];

/** The options that something takes, by name. */
export type Rules = Readonly<Record<string, Rule>>;

export function isAtLeast(value: unknown, least: number): value is number {
  return typeof value === 'number' && value >= least;
}

export function isDuration(value: unknown): value is number {
  return isAtLeast(value, 0) && value < Infinity;
}

export const DURATION: Rule = [isDuration, 'finite milliseconds, 0 or more'];
export const LIMIT: Rule = [(value) => isAtLeast(value, 0), 'milliseconds, 0 or more'];
export const TIMEOUT: Rule = [(value) => isAtLeast(value, 0) && value > 0, 'milliseconds above 0'];
export const COUNT: Rule = [
  (value) => isAtLeast(value, 1) && Math.floor(value) === value,
  'a whole number, 1 or more',
];
export const FUNCTION: Rule = [(value) => typeof value === 'function', 'a function'];
export const BOOLEAN: Rule = [(value) => typeof value === 'boolean', 'a boolean'];
export const STRING: Rule = [(value) => typeof value === 'string', 'a string'];
export const OBJECT: Rule = [(value) => typeof value === 'object' && !!value, 'an object'];

/** Other libraries' names for our options. */
const OUR_NAME: Record<string, string> = {
  retries: 'maxAttempts',
  maxRetries: 'maxAttempts',
  timeout: 'attemptTimeout or totalTimeout',
  minTimeout: 'baseDelay',
  maxTimeout: 'maxDelay',
};

export function refuse(problem: string): never {
  throw new TypeError(`dasi: ${problem}`);
}

/** Refuses a value that breaks its rule. Only numbers are quoted: a string could be a secret. */
export function check(name: string, value: unknown, rule: Rule): void {
  if (!rule[0](value)) {
    refuse(`${name} must be ${rule[1]}; got ${typeof value === 'number' ? value : typeof value}`);
  }
}

/** Checks each option that is not `undefined` against its rule, and copies it to `target`. */
export function assignOptions<T extends object>(target: T, options: object, rules: Rules): T {
  check('options', options, OBJECT);
  for (const name in options) {
    const value = (options as Record<string, unknown>)[name];
    if (value === undefined) continue;
    const rule = rules[name];
    if (!Array.isArray(rule)) {
      const ours = OUR_NAME[name];
      refuse(`unknown option ${name}${ours ? `; use ${ours}` : ''}`);
    }
    check(name, value, rule as Rule);
    (target as Record<string, unknown>)[name] = value;
  }
  return target;
}

/** `rules` less the options that have no meaning somewhere, which are then refused. */
export function without(rules: Rules, ...names: string[]): Rules {
  const refused: Rule = [() => false, 'left out, as it has no meaning here'];
  return { ...rules, ...Object.fromEntries(names.map((name) => [name, refused])) };
}
