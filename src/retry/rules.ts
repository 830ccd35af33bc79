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
export const FINITE_COUNT: Rule = [
  (value) => COUNT[0](value) && value !== Infinity,
  'a whole number, 1 or more',
];
export const SEED: Rule = [(value) => Number.isSafeInteger(value), 'a whole number'];
export const FUNCTION: Rule = [(value) => typeof value === 'function', 'a function'];
export const BOOLEAN: Rule = [(value) => typeof value === 'boolean', 'a boolean'];
export const STRING: Rule = [(value) => typeof value === 'string', 'a string'];
export const NAME: Rule = [(value) => STRING[0](value) && !!value, 'a string that is not empty'];
export const OBJECT: Rule = [(value) => typeof value === 'object' && !!value, 'an object'];

/** What to use in place of other libraries' names, and of options that are not one call's. */
const OUR_NAME: Record<string, string> = {
  retries: 'maxAttempts',
  maxRetries: 'maxAttempts',
  timeout: 'attemptTimeout or totalTimeout',
  minTimeout: 'baseDelay',
  maxTimeout: 'maxDelay',
  concurrency: 'createRetrier',
  pacing: 'createRetrier',
  breaker: 'createRetrier',
  rateLimit: 'createRetrier',
  share: 'createRetrier',
  hedge: 'createRetrier',
};

export function refuse(problem: string): never {
  throw new TypeError(`dasi: ${problem}`);
}

/** Refuses a value that breaks its rule. Only numbers are quoted: a string could be a secret. */
export function check(name: string, value: unknown, rule: Rule): void {
  if (!rule[0](value)) {
    refuse(
      `${name} must be ${rule[1]}; got ${value === null || typeof value === 'number' ? value : typeof value}`,
    );
  }
}

/**
 * Checks each option that is not `undefined` against its rule, and copies it to any `target`.
 * `ruleFor` may give `true` for a value that it knows to be good.
 */
export function checkOptions(
  options: object,
  ruleFor: (name: string, value: unknown) => Rule | true | undefined,
  target?: object,
): void {
  if (typeof options !== 'object' || !options) check('options', options, OBJECT);
  for (const name in options) {
    const value = (options as Record<string, unknown>)[name];
    if (value === undefined) continue;
    const rule = ruleFor(name, value) ?? refuseUnknown(name);
    if (rule !== true) check(name, value, rule);
    if (target) (target as Record<string, unknown>)[name] = value;
  }
}

function refuseUnknown(name: string): never {
  const ours = OUR_NAME[name];
  refuse(`unknown option ${name}${typeof ours === 'string' ? `; use ${ours}` : ''}`);
}

/** `target`, after each of `options` has been checked against `rules` and copied to it. */
export function assignOptions<T extends object>(target: T, options: object, rules: Rules): T {
  checkOptions(options, (name) => (Object.hasOwn(rules, name) ? rules[name] : undefined), target);
  return target;
}

/** `rules` less the options that have no meaning somewhere, which are then refused. */
export function without(rules: Rules, ...names: string[]): Rules {
  const refused: Rule = [() => false, 'left out, as it has no meaning here'];
  return { ...rules, ...Object.fromEntries(names.map((name) => [name, refused])) };
}
