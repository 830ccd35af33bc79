import { retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { seededRandom } from 'dasi/testing';
import fc from 'fast-check';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { parseHint } from '../../src/classify/hints.ts';
import { answer, ok, serve } from './server.ts';

afterEach(() => void vi.unstubAllEnvs());

/** A time in each of the three forms that HTTP allows. */
function httpDates(time: number): string[] {
  const date = new Date(time);
  const [weekday, day, month, year, clock] = date.toUTCString().split(/,? /);
  const longWeekday = date.toLocaleDateString('en-US', { weekday: 'long', timeZone: 'UTC' });
  return [
    date.toUTCString(),
    `${longWeekday}, ${day}-${month}-${year.slice(2)} ${clock} GMT`,
    `${weekday} ${month} ${day.replace(/^0/, ' ')} ${clock} ${year}`,
  ];
}

/** The shortest and longest wait that follow a response, found without waiting them out. */
async function waitsAfter(status: number, headers: object): Promise<number[]> {
  const server = await serve(answer(status, headers));
  const waits = [];
  for (const draw of [0, 0.999]) {
    const controller = new AbortController();
    await createFetch({
      random: () => draw,
      onRetry: ({ delay }) => controller.abort(waits.push(delay)),
    })(server.url, controller).catch(() => {});
  }
  return waits;
}

const SKEWED = Date.UTC(2031, 2, 9, 1, 59, 50);
const date = new Date(SKEWED).toUTCString();

test.each([
  [503, { 'retry-after': '7' }],
  [429, { 'retry-after-ms': '7000', 'retry-after': '1' }],
  [429, { 'x-ms-retry-after-ms': '7000' }],
  [429, { ratelimit: '"day";r=5;t=900, "burst";r=0;t=7' }],
  [403, { 'retry-after': '7' }],
  [403, { date, 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': SKEWED / 1000 + 7 }],
])('a %i with %o waits at least 7 s', async (status, headers) => {
  const [shortest, longest] = await waitsAfter(status, headers);
  expect(shortest).toBe(7000);
  expect(longest).toBeGreaterThan(8000);
});

describe.each(['UTC', 'America/New_York', 'Asia/Seoul'])('in %s', (zone) => {
  test.each(httpDates(SKEWED + 20_000))("%s counts from the server's date", async (until) => {
    vi.stubEnv('TZ', zone);
    expect((await waitsAfter(503, { date, 'retry-after': until }))[0]).toBe(20_000);
  });
});

test.each(['-3', 'soon', '', '0', '1e3', ...httpDates(Date.UTC(1994, 10, 6))])(
  'Retry-After: %s leaves the ordinary backoff',
  async (value) => {
    expect(await waitsAfter(503, { 'retry-after': value })).toEqual([0, 0.999 * 200]);
  },
);

test('Retry-After: 86400 gives the response at once, with the hint', async () => {
  const server = await serve(answer(429, { 'retry-after': '86400' }), ok);
  const response = await createFetch()(server.url);
  expect(await response.text()).toBe('status 429');
  expect(retryInfo(response)).toMatchObject({ reason: 'retry-after', retryAfter: 86_400_000 });
});

test('200 callers told Retry-After: 1 come back late enough, and not together', async () => {
  const toldAt = new Map();
  const gaps = [];
  const server = await serve((response, { path }) => {
    if (toldAt.has(path)) return ok(response, gaps.push(performance.now() - toldAt.get(path)));
    toldAt.set(path, performance.now());
    answer(429, { 'retry-after': '1' })(response);
  });
  const tenths = new Array(10).fill(0);
  const fetch = createFetch({
    pacing: false,
    random: seededRandom(1),
    onRetry: ({ delay }) => tenths[Math.floor((delay - 1000) / 100)]++,
  });
  await Promise.all(Array.from({ length: 200 }, (_, caller) => fetch(`${server.url}/${caller}`)));
  expect(gaps).toHaveLength(200);
  // Node's timers count whole milliseconds, so one can be that much short.
  expect(Math.min(...gaps)).toBeGreaterThanOrEqual(999);
  expect(Math.max(...tenths)).toBeLessThan(60);
});

describe('the parser', () => {
  const seeded = { seed: 20_270_101, numRuns: 3000 };
  const holds = (...args) => fc.assert(fc.property(...args), seeded);
  const names = fc.constantFrom(
    ...['retry-after', 'Retry-After', 'retry-after-ms', 'x-ms-retry-after-ms', 'ratelimit', 'date'],
    ...['x-ratelimit-remaining', 'x-ratelimit-reset'],
  );
  const pieces = [
    '0',
    '7',
    '-',
    '.',
    ' ',
    ',',
    ';',
    '"',
    'r=0',
    't=',
    'e9',
    'GMT',
    '9'.repeat(400),
  ];
  const nearMisses = fc.array(fc.constantFrom(...pieces, ...httpDates(SKEWED)), { maxLength: 5 });
  const values = fc.oneof(
    fc.string({ unit: 'binary' }),
    nearMisses.map((parts) => parts.join('')),
  );

  test('gives a wait above 0 or nothing, whatever the headers', () => {
    holds(fc.dictionary(names, values), (headers) => {
      const hint = parseHint(headers);
      return hint === undefined || hint > 0;
    });
  });

  test('takes no hint from text that has no digits, or from a negative number', () => {
    const junk = fc.oneof(fc.stringMatching(/^\D*$/), fc.integer({ max: -1 }).map(String));
    holds(names, junk, (name, value) => parseHint({ [name]: value }) === undefined);
  });

  test('reads seconds exactly, from Headers and from an object', () => {
    holds(
      fc.integer({ min: 1, max: 366 * 86_400 }),
      fc.constantFrom('', ' ', '00'),
      (seconds, prefix) => {
        const headers = { 'Retry-After': `${prefix}${seconds}` };
        return [headers, new Headers(headers)].every((each) => parseHint(each) === seconds * 1000);
      },
    );
  });

  test('reads any pair of dates exactly, in any forms', () => {
    vi.stubEnv('TZ', 'Australia/Lord_Howe');
    const second = fc.integer({ min: Date.UTC(2001, 0) / 1000, max: Date.UTC(2069, 0) / 1000 });
    const form = fc.nat(2);
    holds(second, fc.integer({ min: -1e6, max: 1e6 }), form, form, (now, ahead, first, other) => {
      const headers = {
        date: httpDates(now * 1000)[first],
        'retry-after': httpDates((now + ahead) * 1000)[other],
      };
      return parseHint(headers) === (ahead > 0 ? ahead * 1000 : undefined);
    });
  });

  test('waits for the slowest used-up quota of RateLimit, whatever the quotas are called', () => {
    const name = fc.string({ unit: fc.constantFrom('a', ',', ';r=0', ';t=9', ' ', '"', '\\') });
    const quotas = fc.array(fc.record({ name, r: fc.nat(2), t: fc.nat(1000) }));
    holds(quotas, (list) => {
      const items = list.map(({ name, r, t }) => `${JSON.stringify(name)};r=${r};t=${t}`);
      const seconds = Math.max(0, ...list.filter(({ r }) => r === 0).map(({ t }) => t));
      return parseHint({ ratelimit: items.join(', ') }) === (seconds * 1000 || undefined);
    });
  });
});
