// What `consume` and `redrive` promise on every broker. Each broker's test file runs all of it.
import { setTimeout as sleep } from 'node:timers/promises';
import { permanent, retry, TimeoutError } from 'dasi';
import type { Consumer } from 'dasi/sqs';
import { describe, type TestContext, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { numbers, type Seen, type TestQueue } from './brokers/broker.ts';
import { startFleet } from './brokers/fleet.ts';

export interface Subject {
  broker: 'rabbitmq' | 'sqs' | 'kafka';
  address(): string;
  queue(name: string): TestQueue;
  /** The broker's own `consume`, whose handler gets the driver's message. */
  consume(queue: TestQueue, handler: (message) => unknown, options: object): Promise<Consumer>;
  /** Arranges for `controller` to abort when the next redrive has moved some of 600 messages. */
  abortMidRedrive(queue: TestQueue, controller: AbortController): void;
  /** Kills the broker and starts it again, where its messages would survive that. */
  restart?(): Promise<void>;
}

/** Every wait is the shortest that a broker keeps. */
export const QUICK = { backoff: [1000], jitter: 'none' } as const;

let queues = 0;

export function uniqueName(): string {
  return `q${++queues}`;
}

export async function created<Q extends TestQueue>(queue: Q): Promise<Q> {
  await queue.create();
  return queue;
}

export async function stopAfter({ onTestFinished }: TestContext, starting: Promise<Consumer>) {
  const consumer = await starting;
  onTestFinished(() => consumer.stop());
  return consumer;
}

export function deadLetters(queue: TestQueue, count: number) {
  return waitFor(`${count} dead letters`, async () => (await queue.deadCount()) >= count, 120_000);
}

export function fail(): never {
  throw new Error('failed');
}

/** For a redrive that looks at its signal at the start, and then before each batch. */
export function abortAtThirdLook(_: TestQueue, controller: AbortController): void {
  let looks = 0;
  controller.signal.throwIfAborted = function () {
    if (++looks === 3) controller.abort();
    AbortSignal.prototype.throwIfAborted.call(this);
  };
}

export function conformance(subject: Subject): void {
  const { broker } = subject;
  const fresh = () => created(subject.queue(uniqueName()));

  describe.concurrent('conformance', () => {
    test('a message that always fails is delayed, counted and dead-lettered; the rest flow', async (t) => {
      const queue = await fresh();
      await queue.send(['bad', ...numbers(20)].map((body) => ({ body, key: 'same' })));
      const tries: { attempt: number; at: number }[] = [];
      const handled: string[] = [];
      const events: object[] = [];
      const observed: object[] = [];
      const error = new TypeError('even a bug is redelivered');
      const consumer = await queue.consume(
        ({ text }, { attempt }) => {
          if (text !== 'bad') return handled.push(text);
          tries.push({ attempt, at: Date.now() });
          throw error;
        },
        {
          ...{ name: 'orders', maxAttempts: 3, jitter: 'none' },
          onRetry: (event) => events.push(event),
          onGiveUp: (event) => events.push(event),
          observer: { onRetry: (e) => observed.push(e), onGiveUp: (e) => observed.push(e) },
        },
      );
      await deadLetters(queue, 1);
      await consumer.stop();

      t.expect(handled.toSorted()).toEqual(numbers(20).toSorted());
      t.expect(tries.map(({ attempt }) => attempt)).toEqual([1, 2, 3]);
      t.expect(tries[1].at - tries[0].at).toBeGreaterThanOrEqual(995);
      t.expect(tries[2].at - tries[1].at).toBeGreaterThanOrEqual(1995);
      const story = [
        { name: 'orders', error, attempt: 1, delay: 1000, waited: 0 },
        { name: 'orders', error, attempt: 2, delay: 2000 },
        { name: 'orders', error, attempt: 3, reason: 'exhausted' },
      ];
      t.expect(events).toMatchObject(story.map((e) => ({ ...e, message: t.expect.anything() })));
      t.expect(observed).toMatchObject(story);
      t.expect(observed[2].waited).toBeGreaterThanOrEqual(2990);
      const [dead, ...others] = await queue.dead();
      t.expect(others).toEqual([]);
      t.expect(dead.text).toBe('bad');
      t.expect(`${dead.headers['dasi-reason']}`).toBe(error.message);
      t.expect(`${dead.headers['dasi-attempts']}`).toBe('3');
      t.expect(await queue.remaining()).toBe(0);
    });

    test('only permanent(), an unsafe failure or shouldRetry dead-letters early', async (t) => {
      const queue = await fresh();
      const work: Record<string, () => unknown> = {
        permanent: () => Promise.reject(permanent('a string')),
        innerPermanent: () => retry(() => Promise.reject(permanent(new Error('inner')))),
        innerUnsafe: () => retry(fail, { shouldRetry: () => 'unsafe' }),
        refused: () => Promise.reject(new Error('refuse me')),
        innerExhausted: () => retry(fail, { maxAttempts: 1 }),
        unauthorized: () => Promise.reject(Object.assign(new Error('no'), { status: 401 })),
        nothing: () => Promise.reject(undefined),
        hangs: () => new Promise(() => {}),
      };
      await queue.send(Object.keys(work));
      const ends: Record<string, unknown> = {};
      const errors: unknown[] = [];
      await stopAfter(
        t,
        queue.consume(
          ({ text }, { attempt }) => {
            ends[text] = attempt;
            return work[text]();
          },
          {
            ...{ ...QUICK, maxAttempts: 2, attemptTimeout: 1000 },
            shouldRetry: (error) => (error as Error | undefined)?.message !== 'refuse me',
            onGiveUp: ({ error }) => errors.push(error),
          },
        ),
      );
      await waitFor('every give-up', () => errors.length === 8);
      t.expect(ends).toEqual({
        ...{ permanent: 1, innerPermanent: 1, innerUnsafe: 1, refused: 1 },
        ...{ innerExhausted: 2, unauthorized: 2, nothing: 2, hangs: 2 },
      });
      t.expect(errors).toContain('a string');
      t.expect(errors).toContainEqual(t.expect.any(TimeoutError));
      t.expect(await queue.deadCount()).toBe(8);
    });

    test('a long wait does not hold up a short one behind it, and a hint is a floor', async (t) => {
      const queue = await fresh();
      await queue.send(['long', 'short'].map((body) => ({ body, key: 'same' })));
      const times: Record<string, number[]> = { long: [], short: [] };
      await stopAfter(
        t,
        queue.consume(
          ({ text }, { attempt }) => {
            times[text].push(Date.now());
            if (attempt === 1) throw new Error(text);
          },
          {
            ...{ ...QUICK, concurrency: 1 },
            shouldRetry: (error) => (error as Error).message === 'short' || { after: 8000 },
          },
        ),
      );
      await waitFor('both retries', () => times.long[1] && times.short[1]);
      t.expect(times.long[1] - times.long[0]).toBeGreaterThanOrEqual(7995);
      t.expect(times.short[1]).toBeLessThan(times.long[1]);
    });

    test('the count and the wait outlive the consumer', async (t) => {
      const queue = await fresh();
      await queue.send(['one']);
      let failedAt = 0;
      const options = { backoff: [4000], jitter: 'none' } as const;
      const first = await queue.consume(() => {
        failedAt = Date.now();
        fail();
      }, options);
      await waitFor('the first attempt', () => failedAt);
      await first.stop();
      let second: { attempt: number; at: number } | undefined;
      await stopAfter(
        t,
        queue.consume((_, { attempt }) => {
          second = { attempt, at: Date.now() };
        }),
      );
      const { attempt, at } = await waitFor('the second attempt', () => second);
      t.expect(attempt).toBe(2);
      t.expect(at - failedAt).toBeGreaterThanOrEqual(3995);
    });

    test('body, key and headers are intact after retries, dead-lettering and redrive', async (t) => {
      const queue = await fresh();
      const bytes = Buffer.from(numbers(256).map(Number));
      // SQS bodies are text, and only its FIFO queues have keys.
      const body = broker === 'sqs' ? Buffer.from('다시 é\t<&>"') : bytes;
      const key = broker === 'sqs' ? undefined : 'eu.다시';
      const headers = { bytes, words: Buffer.from('é 다시') };
      await queue.send([{ body, key, headers: { bytes, words: 'é 다시' } }]);
      const views: (Seen & { attempt: number })[] = [];
      await stopAfter(
        t,
        queue.consume((message, { attempt }) => views.push({ ...message, attempt }) < 4 && fail(), {
          ...QUICK,
          maxAttempts: 2,
        }),
      );
      await deadLetters(queue, 1);
      t.expect(await queue.dead()).toMatchObject([{ body, key, headers }]);
      t.expect(await queue.redrive()).toBe(1);
      await waitFor('the redriven attempts', () => views.length === 4);

      t.expect(views).toMatchObject(
        [1, 2, 1, 2].map((attempt) => ({ attempt, body, key, headers })),
      );
      const names = views.flatMap((view) => Object.keys(view.headers));
      t.expect(names.filter((name) => name.startsWith('dasi-'))).toEqual([]);
      t.expect(await queue.redrive()).toBe(0);
    });

    test('an error with 200 kB of text leaves a reason of at most 1 kB', async (t) => {
      const queue = await fresh();
      await queue.send(['one']);
      const error = new Error(`\0${'다'.repeat(70_000)}`);
      await stopAfter(
        t,
        queue.consume(() => Promise.reject(error), { maxAttempts: 1 }),
      );
      await deadLetters(queue, 1);
      const [{ headers }] = await queue.dead();
      t.expect(`${headers['dasi-reason']}`).toBe(`\ufffd${'다'.repeat(332)}`);
    });

    test('a message with malformed headers of ours is handled', async (t) => {
      const queue = await fresh();
      const values = ['-1', 'NaN', '1e9', '2.5', '9'.repeat(400), Buffer.from([0xff, 0])];
      const names = ['attempts', 'waited', 'due', 'offset', 'partition', 'routing-key', 'cc'];
      for (const value of values) {
        const headers = Object.fromEntries(names.map((name) => [`dasi-${name}`, value]));
        await queue.sendAsRetry({ body: 'malformed', headers });
      }
      const attempts: number[] = [];
      await stopAfter(
        t,
        queue.consume((_, { attempt }) => attempts.push(attempt) && attempt === 1 && fail(), QUICK),
      );
      await waitFor('two attempts at each', () => attempts.length === 2 * values.length);
      t.expect(attempts.toSorted()).toEqual([...values.map(() => 1), ...values.map(() => 2)]);
    });

    test('no more than `concurrency` handlers run, and stop() lets them finish', async (t) => {
      const queue = await fresh();
      await queue.send(numbers(400));
      let started = 0;
      let finished = 0;
      let phase = 'filling';
      const consumer = await queue.consume(
        async (_, { signal }) => {
          if (++started - finished === 3) phase = 'holding';
          await sleep(20);
          await waitFor('release', () => phase !== 'holding');
          if (!signal.aborted) finished++;
        },
        { concurrency: 3 },
      );
      await waitFor('three handlers', () => phase === 'holding');
      await sleep(300);
      const stopped = consumer.stop().then(() => finished);
      await sleep(300);
      t.expect(started - finished).toBe(3);
      const total = started;
      phase = 'released';
      t.expect([await stopped, started]).toEqual([total, total]);
      await waitFor('the rest to be back', async () => (await queue.remaining()) === 400 - total);
    });

    test('the signal aborts running handlers, and their messages go back', async (t) => {
      const queue = await fresh();
      await queue.send(['one']);
      const controller = new AbortController();
      let reason: unknown;
      const consumer = await queue.consume(
        async (_, { signal }) => {
          controller.abort('shutdown');
          reason = signal.reason;
          signal.throwIfAborted();
        },
        { maxAttempts: 1, signal: controller.signal },
      );
      await waitFor('the abort', () => reason === 'shutdown');
      await consumer.stop();

      const handled: string[] = [];
      await stopAfter(
        t,
        queue.consume(({ text }) => handled.push(text), { maxAttempts: 1 }),
      );
      await waitFor('the message', () => handled.length);
      t.expect(await queue.deadCount()).toBe(0);
    });

    test('redrive moves each dead letter once, even while they keep dying', async (t) => {
      const queue = await fresh();
      t.expect(await queue.redrive()).toBe(0);
      await queue.send(numbers(150));
      const runs: string[] = [];
      const consumer = await queue.consume(({ text }) => {
        runs.push(text);
        throw permanent('still broken');
      });
      await deadLetters(queue, 150);
      t.expect(await queue.redrive()).toBe(150);
      await waitFor('the second deaths', () => runs.length >= 300);
      await consumer.stop();
      t.expect(runs.toSorted()).toEqual([...numbers(150), ...numbers(150)].toSorted());
      t.expect(await queue.remaining()).toBe(0);
    });

    test('dead letters can be read, and some redriven; the rest stay dead and whole', async (t) => {
      const queue = await fresh();
      await queue.send(numbers(30).map((body) => ({ body, headers: { own: body } })));
      const handled: string[] = [];
      let isBroken = true;
      await stopAfter(
        t,
        queue.consume(({ text }) => {
          if (!isBroken) return handled.push(text);
          const cause = Object.assign(new Error('socket'), { code: 'E_LATE' });
          throw permanent(Number(text) % 3 ? 'invalid' : new Error('timeout', { cause }));
        }),
      );
      await deadLetters(queue, 30);
      isBroken = false;
      const filter = async ({ reason }) => /timeout/.test(reason);
      t.expect(await queue.letters({ filter, limit: 2 })).toMatchObject(
        Array(2).fill({ reason: 'timeout; caused by: socket [E_LATE]', attempts: 1 }),
      );
      t.expect(await queue.redrive({ filter, limit: 4 })).toBe(4);
      await waitFor('four', () => handled.length === 4);
      t.expect(handled.filter((text) => Number(text) % 3)).toEqual([]);

      const rest = await queue.letters();
      t.expect([...rest.map(({ message }) => message.text), ...handled].toSorted()).toEqual(
        numbers(30).toSorted(),
      );
      for (const { message, reason, attempts } of rest) {
        t.expect([`${message.headers.own}`, attempts]).toEqual([message.text, 1]);
        t.expect(reason).toMatch(Number(message.text) % 3 ? 'invalid' : 'timeout');
      }
      await t.expect(queue.redrive({ filter: fail })).rejects.toThrow('failed');
      t.expect(await queue.redrive()).toBe(26);
      await waitFor('the rest', () => handled.length >= 30);
      t.expect(handled.toSorted()).toEqual(numbers(30).toSorted());
      t.expect(await queue.letters()).toEqual([]);
    });

    test('what a handler does to its message reaches no retry and no dead letter', async (t) => {
      const queue = await fresh();
      const body = 'x'.repeat(10_000);
      await queue.send([{ body, headers: { bytes: Buffer.from('kept') } }]);
      const texts: string[] = [];
      const handler = (message) => {
        const bytes = message.content ?? message.value;
        texts.push(`${bytes ?? message.Body}`);
        const headers = message.MessageAttributes ?? message.headers ?? message.properties.headers;
        (headers.bytes.BinaryValue ?? headers.bytes).fill(0);
        if (bytes) structuredClone(bytes.fill(0).buffer, { transfer: [bytes.buffer] });
        message.Body = '';
        fail();
      };
      await stopAfter(t, subject.consume(queue, handler, { ...QUICK, maxAttempts: 2 }));
      await deadLetters(queue, 1);
      t.expect(texts).toEqual([body, body]);
      t.expect(await queue.dead()).toMatchObject([
        { text: body, headers: { bytes: Buffer.from('kept') } },
      ]);
    });

    test('a handler may await stop(), and its message is still acknowledged', async (t) => {
      const queue = await fresh();
      let hasReturned = false;
      const consumer = await queue.consume(async () => {
        await sleep(10);
        await consumer.stop();
        hasReturned = true;
      });
      await queue.send(['one']);
      await waitFor('the handler', () => hasReturned);
      await consumer.stop();
      t.expect(await queue.remaining()).toBe(0);
    });

    test('an interrupted redrive loses nothing, and the next one moves the rest', async (t) => {
      const queue = await fresh();
      await queue.send(numbers(600));
      const controller = new AbortController();
      const handled: string[] = [];
      let isBroken = true;
      await stopAfter(
        t,
        queue.consume(({ text }) => {
          if (isBroken) throw permanent('broken');
          handled.push(text);
        }),
      );
      await deadLetters(queue, 600);
      isBroken = false;
      subject.abortMidRedrive(queue, controller);
      await t.expect(queue.redrive({ signal: controller.signal })).rejects.toThrow('aborted');
      const rest = await queue.redrive();
      t.expect(rest).toBeGreaterThan(0);
      t.expect(rest).toBeLessThan(600);
      await waitFor('all of them', () => handled.length >= 600);
      t.expect(handled.toSorted()).toEqual(numbers(600).toSorted());
    });

    test('an outage longer than the whole schedule dead-letters under 2% of a backlog', async (t) => {
      const queue = await fresh();
      await queue.send(numbers(2000));
      const handled = new Set<string>();
      let isDown = true;
      let failures = 0;
      let dead = 0;
      await stopAfter(
        t,
        queue.consume(
          ({ text }) => (isDown ? ++failures && fail() : handled.add(text)),
          // At most 1 s and 2 s of waiting.
          { maxAttempts: 3, onGiveUp: () => dead++ },
        ),
      );
      await waitFor('the first failure', () => failures);
      await sleep(15_000);
      isDown = false;
      await waitFor('the backlog', () => handled.size + dead === 2000, 120_000);
      await t.annotate(`${failures} attempts during the outage, ${dead} dead-lettered`);
      t.expect(dead).toBeLessThan(40);
      // A slow broker could keep that low by itself.
      t.expect(failures).toBeLessThan(200);
      t.expect(await queue.deadCount()).toBe(dead);
    });
  });

  test.concurrent('a message that kills its process is dead-lettered, and its neighbours are not', async (t) => {
    const queue = await fresh();
    await queue.send(['1', '2', 'fatal', '3', '4']);
    const fleet = startFleet(t, 1, [broker, subject.address(), queue.name], { maxAttempts: 3 });
    await waitFor('the neighbours', () => new Set(fleet.handled()).size === 4, 120_000);
    await waitFor('the dead letter', () => queue.deadCount(), 120_000);
    const dead = await queue.dead();
    t.expect(dead.map(({ text }) => text)).toEqual(['fatal']);
    t.expect(`${dead[0].headers['dasi-reason']}`).toBe('Delivered 3 times without being handled');
    // On Kafka the first crash may be put down to a record ahead of the culprit.
    t.expect(broker === 'kafka' ? [3, 4] : [3]).toContain(fleet.kills);
  });

  const alone = subject.restart ? test : test.concurrent;
  alone('of 5,000 messages none is lost while workers are killed', async (t) => {
    const queue = await fresh();
    await queue.send(numbers(5000));
    const options = { ...QUICK, maxAttempts: 8 };
    const fleet = startFleet(t, 3, [broker, subject.address(), queue.name], options);
    const progress = (count: number) =>
      waitFor(`${count} handled`, () => new Set(fleet.handled()).size >= count, 180_000);
    for (const round of [1, 2, 3, 4]) {
      await progress(round * 800);
      await fleet.kill(round);
      if (round === 2) await subject.restart?.();
    }
    await progress(4950);
    const always = numbers(5000).filter((id) => Number(id) % 100 === 99);
    await deadLetters(queue, always.length);
    const dead = await waitFor('every dead letter', async () => {
      const texts = (await queue.dead()).map(({ text }) => text);
      return new Set(texts).size >= always.length && texts;
    });

    const handled = fleet.handled();
    t.expect(new Set(dead)).toEqual(new Set(always));
    t.expect(new Set([...handled, ...dead])).toEqual(new Set(numbers(5000)));
    // A worker that starts while the broker is down exits, as it should; no other may.
    t.expect(fleet.crashes.filter((output) => !/ECONN|handshake|NOT.FOUND/.test(output))).toEqual(
      [],
    );
    const tally = (ids: string[]) =>
      `${new Set(ids).size} (${ids.length - new Set(ids).size} duplicates)`;
    await t.annotate(
      `${fleet.kills} kills; handled ${tally(handled)}, dead-lettered ${tally(dead)}`,
    );
  });
}
