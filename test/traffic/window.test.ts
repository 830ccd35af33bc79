import { seededRandom } from 'dasi/testing';
import { describe, expect, test } from 'vitest';
import { RetryWindow } from '../../src/traffic/window.ts';

const FIRST = false;
const RETRY = true;

/** Shows a window attempts one after another. */
class Dependency {
  readonly window = new RetryWindow();
  private now = 0;

  fail(times, isRetry, duration = 20) {
    return this.attempts('failed', times, isRetry, duration);
  }

  succeed(times, isRetry, duration = 20) {
    return this.attempts('succeeded', times, isRetry, duration);
  }

  /** How many retries may be in flight. */
  get room() {
    let room = 0;
    while (room < 5000 && this.window.hasRoom(room)) room++;
    return room;
  }

  /** What one success adds, on average over a hundred that are untimed and so teach little. */
  get gain() {
    const before = this.room;
    for (let count = 0; count < 100; count++) this.window.succeeded(undefined, 0, FIRST);
    return (this.room - before) / 100;
  }

  private attempts(outcome, times, isRetry, duration) {
    for (let count = 0; count < times; count++) {
      const start = this.window.start(this.now);
      this.now += duration;
      this.window[outcome](start, this.now, isRetry);
    }
    return this;
  }
}

const fresh = () => new Dependency();

describe('the window', () => {
  test.each([FIRST, RETRY])('starts at 10, and each failure takes one (retry: %s)', (isRetry) => {
    const rooms = [0, 1, 9, 10, 50].map((failures) => fresh().fail(failures, isRetry).room);
    expect(rooms).toEqual([10, 9, 1, 0, 0]);
  });

  test.each([FIRST, RETRY])('grows by 0.6 with each success (retry: %s)', (isRetry) => {
    expect([1, 2, 101].map((count) => fresh().succeed(count, isRetry).room)).toEqual([10, 11, 70]);
  });

  test('is limited to 10 plus the calls in progress, and is full only there', () => {
    const dependency = fresh().succeed(11, FIRST);
    expect([dependency.window.limitTo(7), dependency.room]).toEqual([false, 16]);
    expect([dependency.window.limitTo(3), dependency.room]).toEqual([true, 13]);
  });
});

describe('probes', () => {
  test.each([1, 20, 100, 5000])('of %d ms slow from five a second to one', (duration) => {
    const dependency = fresh()
      .fail(9, FIRST, duration)
      .succeed(1, FIRST, duration)
      .fail(9, FIRST, duration);
    const gaps = [0, 1, 1, 1, 100].map(
      (count) => dependency.fail(count, RETRY, duration).window.gap,
    );
    expect(gaps.map(Math.round)).toEqual([200, 400, 800, 1000, 1000]);
  });

  test('go five a second while the window is open but in use', () => {
    expect(fresh().succeed(1, FIRST).window.gap).toBeCloseTo(200);
    expect(fresh().fail(9, FIRST).window.gap).toBeCloseTo(200);
  });

  test('are back at over five a second after one success', () => {
    const { window } = fresh().fail(100, RETRY).succeed(1, RETRY);
    expect(window.gap).toBeCloseTo(200 / 2 ** 0.2);
  });

  test("are not slowed by a crowd's failures, which all began before the outage", () => {
    const { window } = fresh();
    const start = window.start(0);
    for (let count = 0; count < 1000; count++) window.failed(start, 20, FIRST);
    expect(window.gap).toBeCloseTo(200);
  });

  test('are slowed by the first attempts that stand in for them', () => {
    expect(fresh().fail(30, FIRST).window.gap).toBeCloseTo(1000);
  });

  test('are not slowed by first attempts that fail short of an outage', () => {
    const dependency = fresh();
    for (let count = 0; count < 3; count++) dependency.succeed(1, FIRST).fail(9, FIRST);
    expect(dependency.window.gap).toBeCloseTo(200);
  });
});

describe('an outage', () => {
  test('is ten failures in a row, and ends with a success', () => {
    const dependency = fresh().fail(9, FIRST).succeed(1, FIRST).fail(9, FIRST);
    expect(dependency.window.down).toBe(false);
    expect(dependency.fail(1, FIRST).window.down).toBe(true);
    expect(dependency.succeed(1, FIRST).window.down).toBe(false);
  });

  test.each([
    [FIRST, FIRST],
    [RETRY, FIRST],
    [RETRY, RETRY],
  ])('leaves a success earning 0.2 (retries failed: %s, a retry succeeds: %s)', (failed, ok) => {
    const dependency = fresh().fail(50, failed).fail(1, FIRST).succeed(30, ok);
    expect(dependency.gain).toBeCloseTo(0.2, 1);
  });

  test('is forgotten on recovery, when a success earns 0.6 again', () => {
    const dependency = fresh().fail(50, RETRY).succeed(30, RETRY);
    dependency.window.recovered();
    expect(dependency.gain).toBeCloseTo(0.6, 1);
  });

  test('was none if only first attempts failed and a retry then succeeds', () => {
    const dependency = fresh().fail(1, RETRY).succeed(1, RETRY).fail(50, FIRST).succeed(1, RETRY);
    expect(dependency.gain).toBeGreaterThan(3);
  });
});

describe('a flaky dependency', () => {
  /** Has failed nine times for each success, which load has nothing to do with. */
  function flaky() {
    const dependency = fresh();
    for (let count = 0; count < 60; count++) dependency.fail(9, FIRST).succeed(1, FIRST);
    return dependency;
  }

  test.each([0.3, 0.5, 0.7])('that fails %d of attempts at random opens the window', (share) => {
    const dependency = fresh().fail(20, RETRY);
    const random = seededRandom(1);
    for (let count = 0; count < 1000; count++) {
      if (random() < share) dependency.fail(1, FIRST);
      else dependency.succeed(1, FIRST);
    }
    expect(dependency.room).toBeGreaterThan(20);
  });

  test('earns at most 6 for a success', () => {
    expect(flaky().gain).toBeCloseTo(6, 1);
  });

  test('needs more failures in a row to be called down', () => {
    const dependency = flaky().fail(59, FIRST);
    expect([dependency.window.down, dependency.fail(1, FIRST).window.down]).toEqual([false, true]);
  });

  test('is still known as flaky once the window has filled', () => {
    const dependency = flaky();
    dependency.window.recovered();
    expect(dependency.gain).toBeCloseTo(6, 1);
  });

  test('earns 0.6 again when it has long been well', () => {
    const dependency = flaky().succeed(2000, FIRST);
    dependency.window.limitTo(0);
    expect(dependency.gain).toBeCloseTo(0.6, 1);
  });

  test('is not inferred from failures while retries flow freely', () => {
    const dependency = fresh().succeed(100, FIRST);
    for (let count = 0; count < 20; count++) dependency.fail(2, RETRY).succeed(1, RETRY);
    expect(dependency.gain).toBeCloseTo(0.6, 1);
  });
});

test.each([
  [RETRY, 800, 18],
  [RETRY, 5000, 21],
  [FIRST, 800, 16],
])('11 successes (retries: %s) of %d ms widen the window to %d', (isRetry, duration, room) => {
  expect(fresh().succeed(11, isRetry, duration).room).toBe(room);
});

describe('after timeouts', () => {
  const timedOut = () => fresh().succeed(1, FIRST, 20).fail(3, FIRST, 1000);

  test('the window is shut at once, and the dependency down until something succeeds', () => {
    const dependency = timedOut();
    expect([dependency.room, dependency.window.down]).toEqual([0, true]);
    expect(dependency.succeed(1, FIRST, 900).window.down).toBe(false);
  });

  test('probes are two timeouts apart, and then up to 5 s', () => {
    const dependency = timedOut();
    const gaps = [0, 1, 1, 100].map((count) => dependency.fail(count, RETRY, 1000).window.gap);
    expect(gaps.map(Math.round)).toEqual([2000, 4000, 5000, 5000]);
  });

  test('a quick success earns 0.2, and does not by itself bring probes back to a trickle', () => {
    expect(timedOut().succeed(26, FIRST).room).toBe(5);
    const { window } = timedOut().fail(9, RETRY, 1000).succeed(1, RETRY, 250);
    expect(window.gap).toBeCloseTo(1250 / 2 ** 0.2);
  });

  test('with no first attempts to help, each quick retry doubles a shut window', () => {
    const dependency = timedOut().fail(9, RETRY, 1000).succeed(1, RETRY, 250);
    const { gap } = dependency.window;
    expect(dependency.succeed(1, RETRY, 250).window.gap).toBeCloseTo(gap / 2);
  });

  test('slow first attempts earn nothing, and each slow retry costs a half', () => {
    const dependency = timedOut().succeed(26, FIRST);
    expect(dependency.succeed(10, FIRST, 900).room).toBe(5);
    expect(dependency.succeed(4, RETRY, 900).room).toBe(3);
  });

  test('with no first attempts, each quick probe doubles the rate of probes', () => {
    const dependency = timedOut().fail(9, RETRY, 1000).succeed(1, RETRY, 200);
    const { gap } = dependency.window;
    expect(dependency.succeed(1, RETRY, 200).window.gap).toBeCloseTo(gap / 2);
  });

  test('with no first attempts, slow probes are soon the norm', () => {
    const amidFirstAttempts = timedOut();
    for (let count = 0; count < 10; count++)
      amidFirstAttempts.succeed(1, RETRY, 500).succeed(1, FIRST, 500);
    expect(amidFirstAttempts.room).toBe(0);
    expect(timedOut().succeed(20, RETRY, 500).room).toBeGreaterThan(0);
  });

  test('slow retries slow the probes too', () => {
    expect(timedOut().succeed(4, RETRY, 900).window.gap).toBeCloseTo(5000);
  });

  test('slow successes count again on recovery', () => {
    const dependency = timedOut().succeed(26, FIRST);
    dependency.window.recovered();
    expect(dependency.succeed(10, FIRST, 900).room).toBe(11);
  });
});

test('slow failures amid successes are no timeouts', () => {
  const dependency = fresh().succeed(1, FIRST);
  const start = dependency.window.start(20);
  dependency.succeed(1, FIRST);
  for (let count = 0; count < 5; count++) dependency.window.failed(start, 1020, FIRST);
  expect([dependency.room, dependency.window.down]).toEqual([6, false]);
});
