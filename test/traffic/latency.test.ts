import { expect, test } from 'vitest';
import { saysTimeout } from '../../src/classify/network.ts';
import { LatencyWatch } from '../../src/traffic/latency.ts';

/** A watch that has seen one reply of 100 ms, and a way to show it attempts one after another. */
function watching(error: unknown = { code: 'ETIMEDOUT' }) {
  const watch = new LatencyWatch();
  let now = 50_000;
  const span = (duration) => {
    now += duration;
    return [now - duration, now] as const;
  };
  const reply = (duration) => watch.succeeded(...span(duration));
  const fail = (...durations) =>
    durations.map((duration) => watch.failed(...span(duration), true, saysTimeout(error)));
  reply(100);
  return { watch, span, reply, fail };
}

/** After timeouts of 900 ms, which make a reply of over 300 ms slow. */
function afterTimeouts() {
  const watched = watching();
  watched.fail(900, 900, 900);
  return watched;
}

test('the third like failure in a row confirms an overload, as does each one after it', () => {
  expect(watching().fail(900, 900, 900, 900)).toEqual([false, false, true, true]);
});

test.each([
  ['within a tenth of each other', [900, 1000, 950], true],
  ['further apart', [899, 1000, 950], false],
  ['ever quicker', [4000, 2000, 1000], false],
  ['alike only at the end', [900, 900, 2000, 2000, 2000], true],
  ['just over twice the best reply', [201, 201, 201], true],
  ['just twice the best reply', [200, 200, 200], false],
])('failures that are %s, %j, are timeouts: %s', (_name, durations, overloaded) => {
  const { watch, fail } = watching();
  expect([fail(...durations).at(-1), watch.overloaded]).toEqual([overloaded, overloaded]);
});

test('a success starts the count of like failures again', () => {
  const { reply, fail } = watching();
  fail(900, 900);
  reply(900);
  expect(fail(900, 900, 900)).toEqual([false, false, true]);
});

test('failures during which something else succeeded are no timeouts', () => {
  const { watch, span } = watching();
  for (let count = 0; count < 5; count++) expect(watch.failed(...span(900), false)).toBe(false);
  expect(watch.overloaded).toBe(false);
});

test('with no reply to compare them with, failures are no timeouts', () => {
  const watch = new LatencyWatch();
  for (let count = 0; count < 5; count++) expect(watch.failed(0, 900, true)).toBe(false);
});

test.each([
  [{ name: 'TimeoutError' }, true],
  [{ cause: { code: 'ETIMEDOUT' } }, true],
  [{ code: 'ECONNRESET' }, false],
])('with no reply yet, failures with %j are timeouts: %s', (error, overloaded) => {
  const watch = new LatencyWatch();
  for (let count = 0; count < 3; count++) watch.failed(0, 900, true, saysTimeout(error));
  expect([watch.overloaded, watch.succeeded(900, 1700)]).toEqual([overloaded, overloaded]);
});

test('a best reply of just under half the timeout is assumed only where there is none', () => {
  const [unknown, known] = [new LatencyWatch(), watching().watch];
  const slow = [unknown, known].map((watch) => {
    for (let count = 0; count < 3; count++) watch.failed(0, 900, true, { name: 'TimeoutError' });
    return watch.succeeded(900, 1400);
  });
  expect(slow).toEqual([false, true]);
});

test('without timeouts no reply is slow', () => {
  expect(watching().reply(100_000)).toBe(false);
});

test.each([
  [100, false],
  [300, false],
  [301, true],
  [900, true],
])('after timeouts of 900 ms and a best reply of 100, %d ms is slow: %s', (duration, slow) => {
  const { watch, reply } = afterTimeouts();
  expect([reply(duration), watch.overloaded]).toEqual([slow, true]);
});

test('a late reply after a prompt one is a long tail, and only a second in a row is slow', () => {
  const { reply } = afterTimeouts();
  expect([100, 800, 100, 800, 800].map(reply)).toEqual([false, false, false, false, true]);
});

test('a success that outlasts the timeouts shows that they were none', () => {
  const { watch, reply } = afterTimeouts();
  expect([reply(1000), watch.overloaded, reply(800)]).toEqual([false, false, false]);
});

test('one that only just does is a reply that beat a late timer', () => {
  const { watch, reply } = afterTimeouts();
  expect([reply(905), watch.overloaded]).toEqual([true, true]);
});

test('recovery forgets the timeouts', () => {
  const { watch, reply } = afterTimeouts();
  watch.recovered();
  expect([watch.overloaded, reply(800)]).toEqual([false, false]);
});

// 500 ms stops being slow when the best reply has gone two thirds of the way there: 30 s × ln 3.
test.each([1, 50])('slow replies, %d at a time, are normal after about 30 s', (together) => {
  const { watch, span } = afterTimeouts();
  let slowFor = 0;
  for (; slowFor < 100_000; slowFor += 500) {
    const attempt = span(500);
    const slow = Array.from({ length: together }, () => watch.succeeded(...attempt));
    if (!slow[0]) break;
  }
  expect(slowFor).toBe(33_000);
});

test('replies that are not slow leave the best reply where it is', () => {
  const { reply } = afterTimeouts();
  for (let count = 0; count < 100; count++) reply(290);
  reply(301);
  expect(reply(301)).toBe(true);
});

test('a quiet spell does not count as time spent on slow replies', () => {
  const { span, reply } = afterTimeouts();
  span(60_000);
  expect([reply(500), reply(500)]).toEqual([true, true]);
});

test('an attempt that takes no time counts as 1 ms', () => {
  const { watch, reply } = watching();
  reply(0);
  expect(watch.latest).toBe(1);
});

test.each([
  [{ status: 503 }, 499, false],
  [{ status: 503 }, 500, true],
  [new Error('timeout of 300ms exceeded'), 300, true],
  [new Error('4 DEADLINE_EXCEEDED'), 300, true],
  [new Error('The server answered 504'), 300, true],
])('like failures with %o after %d ms are timeouts: %s', (error, duration, overloaded) => {
  expect(watching(error).fail(duration, duration, duration).at(-1)).toBe(overloaded);
});
