// The decisions that all brokers share, on virtual time and with deliveries that only take notes.
import { permanent } from 'dasi';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { describe, expect, test } from 'vitest';
import { LONGEST_RUNG, rungFor } from '../../src/queues/format.ts';
import { queuePolicy } from '../../src/queues/options.ts';
import { Worker } from '../../src/queues/worker.ts';

const HOUR = 3_600_000;

function fail(): never {
  throw new Error('failed');
}

function setUp(handler, options = {}) {
  const clock = createVirtualClock();
  const errors: string[] = [];
  const moves: string[] = [];
  const link = new AbortController();
  const onError = (error: Error) => errors.push(error.message);
  const policy = queuePolicy({ clock, random: seededRandom(7), onError, ...options }, LONGEST_RUNG);
  const worker = new Worker(handler, policy);
  const deliver = (message: unknown, attempt = 1, overrides = {}) =>
    worker.handle({
      ...{ message, attempt, recounted: 0, waited: 0, signal: link.signal, roundUp: rungFor },
      acknowledge: () => void moves.push(`ack ${message}`),
      redeliver: async (delay) => void moves.push(`retry ${message} ${delay}`),
      deadLetter: async () => void moves.push(`dead ${message}`),
      ...overrides,
    });
  const deliverMany = (count: number, attempt = 1) =>
    Promise.all(Array.from({ length: count }, (_, at) => deliver(at, attempt)));
  return { clock, errors, moves, link, deliver, deliverMany };
}

describe('the schedule', () => {
  async function waits(options: object, attempts: number, handler = fail) {
    const { deliver, moves } = setUp(handler, { pacing: false, ...options });
    for (let attempt = 1; attempt <= attempts; attempt++) await deliver('m', attempt);
    return moves.map((move) => Number(move.split(' ')[2]) / 1000 || move);
  }

  test('by default is 12 attempts, climbing the whole ladder', async () => {
    const ladder = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];
    expect(await waits({ jitter: 'none' }, 12)).toEqual([...ladder, 'dead m', 'ack m']);
  });

  test('is jittered before it is rounded up', async () => {
    expect(await waits({ random: () => 0.3 }, 5)).toEqual([1, 1, 2, 4, 8]);
  });

  test.for([{ baseDelay: HOUR }, { backoff: [HOUR] }, { backoff: () => HOUR }, { minDelay: HOUR }])(
    'is not cut short by the default maxDelay: %o',
    async (options) => {
      expect(await waits({ jitter: 'none', ...options }, 1)).toEqual([4096]);
    },
  );

  test("follows an error's Retry-After, even for months", async () => {
    const busy = (seconds: string) => () => Promise.reject({ headers: { 'retry-after': seconds } });
    expect(await waits({ jitter: 'none' }, 1, busy('100'))).toEqual([128]);
    expect(await waits({}, 1, busy('30000000'))).toEqual([LONGEST_RUNG / 1000]);
  });

  test('takes an epoch in a hint for a time, and not for a wait', async () => {
    const date = 'Sun, 09 Mar 2031 02:00:00 GMT';
    const epoch = Date.parse(date) + 100_000;
    for (const hint of [
      { 'retry-after': `${epoch / 1000}` },
      { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': `${epoch}` },
    ]) {
      const limited = () => Promise.reject({ status: 429, headers: { date, ...hint } });
      expect(await waits({ jitter: 'none' }, 1, limited)).toEqual([128]);
    }
  });

  test('tells shouldRetry the attempt that the broker counted', async () => {
    const shouldRetry = (_, { attempt }) => attempt < 3;
    expect(await waits({ jitter: 'none', shouldRetry }, 3)).toEqual([1, 2, 'dead m', 'ack m']);
  });
});

describe('pacing', () => {
  test('slows to probes while everything fails, and one success ends that at once', async () => {
    let runs = 0;
    let isDown = true;
    const { clock, deliverMany } = setUp(() => ++runs && isDown && fail());
    const all = deliverMany(5000);
    await clock.advance(60_000);
    expect(runs).toBeGreaterThan(30);
    expect(runs).toBeLessThan(80);
    isDown = false;
    await clock.advance(5000);
    expect(runs).toBe(5000);
    await all;
    expect(clock.pending).toBe(0);
  });

  test.for([
    { when: 'pacing is off', options: { pacing: false }, handler: fail },
    { when: 'failures are permanent', handler: () => Promise.reject(permanent('no')) },
    { when: 'some succeed', handler: (id: number) => id % 8 && fail() },
  ])('holds nothing back when $when', async ({ options, handler }) => {
    const { clock, deliverMany } = setUp(handler, options);
    await clock.run(deliverMany(500));
    expect(clock.now()).toBe(0);
  });

  test('retries show no outage, and are not held in one', async () => {
    const { clock, deliverMany } = setUp(fail);
    await clock.run(deliverMany(500, 2));
    await clock.run(deliverMany(10));
    await clock.run(deliverMany(500, 3));
    expect(clock.now()).toBe(0);
  });

  test('a message that has been held for too long goes back at the same attempt', async () => {
    const { clock, deliver, deliverMany } = setUp(fail);
    await deliverMany(10);
    const stored = [];
    const redeliver = async (delay, notes) => void stored.push({ delay, ...notes });
    expect(await clock.run(deliver('m', 1, { holdUntil: 10, redeliver }))).toBe(true);
    expect(stored).toEqual([{ delay: 1000, 'dasi-attempts': '0', 'dasi-waited': '0' }]);
  });

  test('a probe that hangs does not stop the next', async () => {
    const handler = (message) => (message === 'hangs' ? new Promise(() => {}) : fail());
    const { clock, deliver, deliverMany } = setUp(handler);
    await deliverMany(10);
    deliver('hangs');
    expect(await clock.run(deliver('next'))).toBe(true);
  });

  test('stopping gives held messages back untouched, and leaves no timer', async () => {
    let gauge: { queued: number };
    const observer = { onTraffic: (given) => (gauge = given) };
    const { clock, deliverMany, link, moves } = setUp(fail, { observer });
    await deliverMany(10);
    const held = deliverMany(3);
    await clock.advance(0);
    expect(gauge.queued).toBe(3);
    link.abort();
    expect(await held).toEqual([false, false, false]);
    expect([moves.length, gauge.queued, clock.pending]).toEqual([10, 0, 0]);
  });
});

describe('trouble', () => {
  test('a failed dead letter is sent again, and only then is the original acknowledged', async () => {
    let runs = 0;
    const { clock, deliver, errors, moves } = setUp(() => ++runs && fail(), { maxAttempts: 1 });
    const deadLetter = async () => (errors.length < 20 ? fail() : void moves.push('stored'));
    expect(await clock.run(deliver('m', 1, { deadLetter }))).toBe(true);
    expect({ runs, moves }).toEqual({ runs: 1, moves: ['stored', 'ack m'] });
    expect(errors[0]).toBe('dasi: could not dead-letter a message: failed');
    expect(clock.now()).toBeGreaterThan(60_000);
  });

  test('a publish that hangs is reported, not repeated, and does not hold up a stop', async () => {
    const { clock, deliver, errors, link } = setUp(fail);
    let publishes = 0;
    const handled = deliver('m', 1, { redeliver: () => new Promise(() => publishes++) });
    await clock.advance(100_000);
    expect([publishes, errors.length]).toEqual([1, 3]);
    link.abort();
    expect(await clock.run(handled)).toBe(false);
  });

  test.for(['shouldRetry', 'onRetry', 'onGiveUp'])(
    '%s throwing is reported, no more',
    async (name) => {
      const { deliver, errors, moves } = setUp(fail, { maxAttempts: 2, [name]: fail });
      await deliver('m', 1);
      await deliver('m', 2);
      expect(moves).toEqual(['retry m 1000', 'dead m', 'ack m']);
      expect(errors).toContain(`dasi: could not call ${name}: failed`);
    },
  );

  test('a backoff function that starts to throw costs no message', async () => {
    let isBroken = false;
    const backoff = () => (isBroken ? fail() : 1000);
    const { deliver, errors, moves } = setUp(fail, { backoff, maxDelay: 8000 });
    isBroken = true;
    await deliver('m');
    expect([...moves, ...errors]).toEqual([
      'retry m 8000',
      'dasi: could not compute a wait: failed',
    ]);
  });

  test.for([undefined, async () => fail()])('with onError %s it is a warning', async (onError) => {
    const warned = new Promise<Error>((resolve) => process.once('warning', resolve));
    await setUp(fail, { onRetry: fail, onError }).deliver('m');
    expect((await warned).message).toMatch(/^dasi: could not call on(Retry|Error)/);
  });

  test('an abort just after a failure never dead-letters a message with attempts left', async () => {
    const outcomes = new Set<string>();
    for (let ticks = 0; ticks < 30; ticks++) {
      const controller = new AbortController();
      const { deliver, moves } = setUp(fail, { signal: controller.signal });
      const handled = deliver('m');
      for (let tick = 0; tick < ticks; tick++) await null;
      controller.abort();
      await handled;
      outcomes.add(moves[0] ?? 'released');
    }
    expect([...outcomes]).toEqual(['released', 'retry m 1000']);
  });

  test('a handler that ignores the abort is given up on, and its message goes back', async () => {
    const controller = new AbortController();
    const { clock, deliver, moves } = setUp(() => new Promise(() => {}), {
      signal: controller.signal,
    });
    const handled = deliver('m');
    controller.abort();
    expect([await clock.run(handled), clock.now(), moves]).toEqual([false, 2000, []]);
  });

  test('an error that cannot be read is a failure like any other', async () => {
    const unreadable = Object.defineProperty(new Error('odd'), 'headers', { get: fail });
    const { deliver, moves } = setUp(() => Promise.reject(unreadable), { maxAttempts: 2 });
    await deliver('m', 1);
    await deliver('m', 2);
    expect(moves).toEqual(['retry m 1000', 'dead m', 'ack m']);
  });

  test('a count in a header above maxAttempts still gets one attempt', async () => {
    const { deliver, moves } = setUp(() => {});
    await deliver('m', 999);
    expect(moves).toEqual(['ack m']);
  });

  test('a suspect that hangs does not hold up the others for ever', async () => {
    const { clock, deliver } = setUp((message) => message === 'hangs' && new Promise(() => {}));
    deliver('hangs', 11, { recounted: 1 });
    expect(await clock.run(deliver('next', 11, { recounted: 1 }))).toBe(true);
  });

  test('suspects of a crash run one by one, forwards and then backwards', async () => {
    const log: string[] = [];
    const { clock, deliver } = setUp(async (message) => {
      log.push(message);
      await clock.sleep(1000);
      log.push(message.toUpperCase());
    });
    for (const attempt of [10, 11, 12]) {
      await clock.run(Promise.all([...'abc'].map((m) => deliver(m, attempt, { recounted: 9 }))));
      log.push(' ');
    }
    expect(log.join('')).toBe('abcABC aAbBcC cCbBaA ');
  });
});
