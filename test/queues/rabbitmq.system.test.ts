import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConsumeMessage } from 'amqplib';
import { permanent } from 'dasi';
import { consume, redrive } from 'dasi/rabbitmq';
import { shareLimits } from 'dasi/redis';
import { createVirtualClock } from 'dasi/testing';
import { Redis } from 'ioredis';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { runExample } from '../support/example.ts';
import { freePort, listen, waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { type RabbitMQ, startRabbitMQ } from '../support/rabbitmq.ts';
import { startRedis } from '../support/redis.ts';
import { numbers } from './brokers/broker.ts';
import { startFleet } from './brokers/fleet.ts';
import { onChannel, rabbitQueue } from './brokers/rabbitmq.ts';
import {
  abortAtThirdLook,
  conformance,
  created,
  deadLetters,
  fail,
  QUICK,
  stopAfter,
  uniqueName,
} from './conformance.ts';
import { SAMPLES } from './samples/samples.ts';

let server: RabbitMQ;
beforeAll(async () => {
  server = await startRabbitMQ();
});
afterAll(() => server.stop());

const fresh = (type?: string) => created(rabbitQueue(server.url, uniqueName(), type));

async function restart() {
  await server.kill();
  await server.start();
}

describe.concurrent('RabbitMQ', () => {
  test('a retry from a fan-out exchange reaches only this queue, as it was published', async (t) => {
    const queue = await fresh('classic');
    const sibling = `${queue.name}-sibling`;
    const properties = {
      ...{ contentType: 'a/b', contentEncoding: 'gzip', deliveryMode: 2, priority: 3 },
      ...{ correlationId: 'c', replyTo: 'r', expiration: '600000', messageId: 'm' },
      ...{ timestamp: 1_700_000_000, type: 't', userId: 'guest', appId: 'a' },
      headers: { CC: [sibling], nested: { list: [1, 2.5, true, null] } },
    };
    await onChannel(server.url, async (channel) => {
      await channel.assertQueue(sibling);
      await channel.bindQueue(sibling, queue.name, '');
      channel.publish(queue.name, 'order.placed', Buffer.from('one'), properties);
    });
    const seen: ConsumeMessage[] = [];
    const handler = (message: ConsumeMessage) => {
      seen.push(structuredClone(message));
      message.properties.headers.nested = message.fields.routingKey = 'changed by the handler';
      fail();
    };
    await stopAfter(t, consume(queue.source, handler, { ...QUICK, maxAttempts: 3 }));
    await deadLetters(queue, 1);
    await queue.redrive();
    await waitFor('the redriven message', () => seen.length >= 4);

    const fields = { exchange: queue.name, routingKey: 'order.placed' };
    for (const message of seen) t.expect(message).toMatchObject({ fields, properties });
    t.expect(await queue.count(sibling)).toBe(1);
  });

  test('the stored format', async (t) => {
    const queue = await fresh();
    await onChannel(server.url, async (channel) => {
      for (const body of ['waits', 'dies']) {
        channel.publish(queue.name, 'key', Buffer.from(body), { expiration: 90_000, CC: 'cc' });
      }
    });
    let moves = 0;
    const options = { backoff: [100_000], jitter: 'none' } as const;
    await stopAfter(
      t,
      queue.consume(({ text }) => Promise.reject(text === 'dies' ? permanent('why') : 'later'), {
        ...{ ...options, onRetry: () => moves++, onGiveUp: () => moves++ },
      }),
    );
    await waitFor('both copies', () => moves === 2);

    const stored = async (name: string) => {
      const [{ properties }] = await queue.peek(name);
      const { 'x-delivery-count': _, ...headers } = properties.headers;
      return { headers, expiration: properties.expiration };
    };
    const origin = {
      'dasi-attempts': '1',
      'dasi-exchange': queue.name,
      'dasi-routing-key': 'key',
      'dasi-expiration': '90000',
      'dasi-cc': ['cc'],
    };
    t.expect(await stored(`${queue.name}.retry.128s`)).toEqual({
      headers: {
        ...origin,
        'dasi-waited': '128000',
        'dasi-due': t.expect.stringMatching(/^\d{13}$/),
      },
    });
    t.expect(await stored(`${queue.name}.dlq`)).toEqual({
      headers: { ...origin, 'dasi-reason': 'why' },
    });
    // The broker refuses a declaration that differs from the queue's.
    await onChannel(server.url, (channel) =>
      channel.assertQueue(`${queue.name}.retry.128s`, {
        arguments: {
          'x-queue-type': 'quorum',
          'x-message-ttl': 128_000,
          'x-dead-letter-exchange': '',
          'x-dead-letter-routing-key': queue.name,
          'x-dead-letter-strategy': 'at-least-once',
          'x-overflow': 'reject-publish',
        },
      }),
    );
  });

  test('a dead-letter queue that has been deleted is made again, and nothing is lost', async (t) => {
    const queue = await fresh();
    const errors: Error[] = [];
    let dead = 0;
    const options = { maxAttempts: 1, onGiveUp: () => dead++, onError: (e) => errors.push(e) };
    await stopAfter(t, queue.consume(fail, options));
    await queue.send(['first']);
    await waitFor('a dead letter', () => dead === 1);
    await onChannel(server.url, (channel) => channel.deleteQueue(`${queue.name}.dlq`));
    await queue.send(['second']);
    await waitFor('another', () => dead === 2);
    t.expect((await queue.dead()).map(({ text }) => text)).toEqual(['second']);
    t.expect(errors[0].message).toContain(`${queue.name}.dlq: there is no such queue`);
  });

  test("while the user's own dead-letter queue refuses a message, the original is kept", async (t) => {
    const queue = await fresh();
    await onChannel(server.url, (channel) =>
      channel.assertQueue(`${queue.name}.dlq`, { maxLength: 0, overflow: 'reject-publish' }),
    );
    await queue.send(['bad', 'good']);
    const errors: Error[] = [];
    const runs: string[] = [];
    const consumer = await queue.consume(
      ({ text }) => runs.push(text) && text === 'bad' && fail(),
      {
        ...{ maxAttempts: 1, onError: (error) => errors.push(error) },
      },
    );
    await waitFor('two refusals', () => errors.length >= 2);
    await consumer.stop();
    t.expect(errors[0].message).toContain(`dead-letter a message: queue ${queue.name}.dlq`);
    t.expect(runs).toEqual(['bad', 'good']);
    await waitFor('the original', async () => (await queue.remaining()) === 1);
  });

  test('a message with no room for more headers is dead-lettered, and redriven, as it is', async (t) => {
    const queue = await fresh('classic');
    const big = 'x'.repeat(65_480);
    await queue.send([{ body: 'one', headers: { big } }]);
    const consumer = await queue.consume(fail);
    await deadLetters(queue, 1);
    await consumer.stop();
    t.expect(await queue.dead()).toMatchObject([{ headers: { big: Buffer.from(big) } }]);
    t.expect(await queue.redrive()).toBe(1);
  });

  test('a message that once expired from the work queue still comes back', async (t) => {
    const queue = await fresh('classic');
    const death = { queue: queue.name, reason: 'expired', count: 1, exchange: '' };
    await onChannel(server.url, async (channel) => {
      channel.sendToQueue(queue.name, Buffer.from('one'), { headers: { 'x-death': [death] } });
    });
    let last = 0;
    await stopAfter(
      t,
      queue.consume((_, { attempt }) => {
        last = attempt;
        if (attempt < 3) fail();
      }, QUICK),
    );
    await waitFor('the third attempt', () => last === 3);
    t.expect(await queue.deadCount()).toBe(0);
  });

  test('a delivery count copied from another queue is not believed', async (t) => {
    const queue = await fresh('classic');
    await queue.send([{ body: 'one', headers: { 'x-delivery-count': '50' } }]);
    const attempts: number[] = [];
    await stopAfter(
      t,
      queue.consume((_, { attempt }) => attempts.push(attempt)),
    );
    await waitFor('the message', () => attempts.length);
    t.expect(attempts).toEqual([1]);
  });

  test('consuming goes on when the queue has been deleted and made again', async (t) => {
    const queue = await fresh('classic');
    const errors: Error[] = [];
    const handled: string[] = [];
    const options = { onError: (error) => errors.push(error) };
    await stopAfter(
      t,
      queue.consume(({ text }) => handled.push(text), options),
    );
    await onChannel(server.url, (channel) => channel.deleteQueue(queue.name));
    await waitFor('a failed reconnection', () => errors.length >= 2);
    await queue.create();
    await queue.send(['one']);
    await waitFor('the message', () => handled.length);
    t.expect(errors[0].message).toContain('cancelled the consumer');
    t.expect(errors[1].message).toContain('NOT_FOUND');
  });

  test('a burst of acknowledgements just before stop() is not lost', async (t) => {
    const queue = await fresh();
    await queue.send(numbers(200));
    const finishers: (() => void)[] = [];
    const handler = () => new Promise<void>((finish) => finishers.push(finish));
    const consumer = await queue.consume(handler, { concurrency: 200 });
    await waitFor('every handler', () => finishers.length === 200);
    const stopped = consumer.stop();
    await sleep(200);
    for (const finish of finishers) finish();
    await stopped;
    await sleep(200);
    t.expect(await queue.remaining()).toBe(0);
  });

  test('stop() ends reconnection', async (t) => {
    const queue = await fresh();
    const proxy = await startProxy(server.port);
    const errors: Error[] = [];
    const source = { url: `amqp://127.0.0.1:${proxy.port}`, queue: queue.name };
    const consumer = await consume(source, () => {}, { onError: (error) => errors.push(error) });
    await proxy.close();
    await waitFor('a refused connection', () => errors.some((e) => /ECONNREFUSED/.test(e.message)));
    await consumer.stop();
    const reported = errors.length;
    await sleep(2000);
    t.expect(errors).toHaveLength(reported);
  });

  test('the signal cuts a connection on which the broker has gone silent at the start', async (t) => {
    const queue = await fresh();
    const controller = new AbortController();
    const proxy = await startProxy(server.port, (chunk, _, link) =>
      chunk.includes(queue.name) ? controller.abort('shutdown') : link.forward(chunk),
    );
    t.onTestFinished(() => proxy.close());
    // With no heartbeats, and no timers, nothing else can end it.
    const source = { url: `amqp://127.0.0.1:${proxy.port}?heartbeat=0`, queue: queue.name };
    const options = { signal: controller.signal, clock: createVirtualClock() };
    await t.expect(consume(source, () => {}, options)).rejects.toBe('shutdown');
  });

  test('the signal ends a redrive whose copies are never confirmed, and nothing is lost', async (t) => {
    const queue = await fresh();
    await onChannel(server.url, async (channel) => {
      await channel.assertQueue(`${queue.name}.dlq`);
      channel.sendToQueue(`${queue.name}.dlq`, Buffer.from('one'));
    });
    const controller = new AbortController();
    // A broker that is short of memory stops reading at the first publish.
    const proxy = await startProxy(server.port, (chunk, _, link) => {
      if (chunk.includes('dasi-exchange')) controller.abort('enough');
      if (!controller.signal.aborted) link.forward(chunk);
    });
    t.onTestFinished(() => proxy.close());
    const source = { url: `amqp://127.0.0.1:${proxy.port}?heartbeat=0`, queue: queue.name };
    await t.expect(redrive(source, { signal: controller.signal })).rejects.toBe('enough');
    await deadLetters(queue, 1);
    t.expect(await queue.redrive()).toBe(1);
  });

  test('a failure to start rejects, without the password', async (t) => {
    const start = (url: string) => consume({ url, queue: 'absent' }, () => {}).catch((e) => e);
    t.expect((await start(server.url)).message).toContain("no queue 'absent'");
    t.expect((await start(`${server.url}/absent`)).message).toContain('virtual host is missing');
    for (const port of [server.port, await freePort()]) {
      const error = await start(`amqp://guest:hunter2@127.0.0.1:${port}`);
      t.expect(error.message).toMatch(/ACCESS.REFUSED|ECONNREFUSED/);
      t.expect(`${error.stack}${JSON.stringify(error)}`).not.toContain('hunter2');
    }
  });

  test('5,000 messages meet an API that takes 200 a second, and none is dead-lettered', async (t) => {
    const queue = await fresh('classic');
    await queue.send(numbers(5000));
    const handled = new Set<string>();
    const bucket = { tokens: 200, at: performance.now() };
    let requests = 0;
    const api = createServer((_, response) => {
      const now = performance.now();
      requests++;
      bucket.tokens = Math.min(200, bucket.tokens + (now - bucket.at) / 5);
      bucket.at = now;
      if (bucket.tokens < 1) response.statusCode = 429;
      else bucket.tokens--;
      response.end();
    });
    const url = `http://127.0.0.1:${await listen(api)}`;
    t.onTestFinished(() => void api.close());
    const handler = async ({ text }) => {
      const { ok, status } = await fetch(url);
      if (!ok) throw Object.assign(new Error('refused'), { status });
      handled.add(text);
    };
    await stopAfter(t, queue.consume(handler));
    await waitFor('all of them', () => handled.size === 5000, 240_000);
    await t.annotate(`${requests / 5000} requests each`);
    t.expect(requests / 5000).toBeLessThanOrEqual(1.2);
    t.expect(await queue.deadCount()).toBe(0);
  });

  test('two consumers share a rate limit, and restarts cost the messages that it holds nothing', async (t) => {
    const queue = await fresh();
    const redis = await startRedis();
    const client = new Redis(redis.url);
    t.onTestFinished(() => client.quit().then(redis.stop));
    const attempts: number[] = [];
    const handler = (_, { attempt }) => attempts.push(attempt);
    let gauges = [];
    const start = () =>
      queue.consume(handler, {
        ...{ maxAttempts: 1, concurrency: 3, observer: { onTraffic: (each) => gauges.push(each) } },
        ...{ rateLimit: { limit: 2, per: 3_600_000 }, share: shareLimits(client, queue.name) },
      });
    await queue.send(numbers(7));
    for (let round = 0; round < 3; round++) {
      gauges = [];
      const consumers = await Promise.all([start(), start()]);
      await waitFor(
        'five to be held',
        () => attempts.length >= 2 && gauges[0].queued + gauges[1].queued === 5,
      );
      await Promise.all(consumers.map((consumer) => consumer.stop()));
    }
    t.expect(attempts).toHaveLength(2);
    await stopAfter(t, queue.consume(handler, { maxAttempts: 1 }));
    await waitFor('the rest', () => attempts.length === 7);
    t.expect(attempts).toEqual(Array(7).fill(1));
  });

  test('one failing message in ten does not hold up a healthy one', async (t) => {
    const queue = await fresh('classic');
    await queue.send(numbers(5000));
    let retries = 0;
    let isHandled = false;
    const handler = ({ text }, { attempt }) => {
      if (attempt > 1) retries++;
      isHandled ||= text === 'healthy';
      if (Number(text) % 10 === 0) fail();
    };
    await stopAfter(t, queue.consume(handler));
    await waitFor('every bad message to come back', () => retries >= 500);
    await queue.send(['healthy']);
    await waitFor('the healthy one', () => isHandled);
    t.expect(await queue.deadCount()).toBe(0);
  });

  test('a policy with `expires` deletes no waiting or dead message', async (t) => {
    const queue = await fresh();
    await queue.send(['waits', 'dies']);
    const attempts: number[] = [];
    const handler = ({ text }, { attempt }) => {
      if (text === 'dies') throw permanent('no');
      if (attempts.push(attempt) === 1) fail();
    };
    // The second consumer finds the queues, and declares nothing but the first rung.
    const first = await queue.consume(handler, { backoff: [32_000], jitter: 'none' });
    await deadLetters(queue, 1);
    await waitFor('the retry', () => queue.count(`${queue.name}.retry.32s`));
    await stopAfter(t, queue.consume(handler));
    await first.stop();
    await onChannel(server.url, (channel) =>
      channel.assertQueue(`${queue.name}.unused`, { arguments: { 'x-queue-type': 'quorum' } }),
    );
    await server.control('set_policy', queue.name, `^${queue.name}\\.`, '{"expires":3000}');
    await waitFor('the second attempt', () => attempts.length === 2);
    await t
      .expect(
        waitFor('it to expire', () =>
          queue.count(`${queue.name}.unused`).then(() => false, Boolean),
        ),
      )
      .resolves.toBe(true);
    t.expect([attempts, await queue.deadCount()]).toEqual([[1, 2], 1]);
  });

  test('a policy with `message-ttl` does not cut a wait short, and is named', async (t) => {
    const queue = await fresh();
    await server.control('set_policy', queue.name, `^${queue.name}\\.`, '{"message-ttl":1000}');
    await queue.send(['one']);
    const tries: number[][] = [];
    const errors: Error[] = [];
    const options = { backoff: [8000], jitter: 'none', onError: (e) => errors.push(e) } as const;
    const handler = (_, { attempt }) => tries.push([attempt, Date.now()]) === 1 && fail();
    await stopAfter(t, queue.consume(handler, options));
    await waitFor('the retry', () => tries.length === 2);
    t.expect(tries[1][0]).toBe(2);
    t.expect(tries[1][1] - tries[0][1]).toBeGreaterThanOrEqual(7500);
    t.expect(errors).toMatchObject([{ message: t.expect.stringContaining('message-ttl') }]);
  });

  test('a user who lacks a right is refused at the start, and told which', async (t) => {
    const queue = await fresh();
    const url = `amqp://${queue.name}:secret@127.0.0.1:${server.port}`;
    const start = () => consume({ url, queue: queue.name }, () => {});
    const own = `^${queue.name}`;
    await server.control('add_user', queue.name, 'secret');
    await server.control('set_permissions', queue.name, own, own, own);
    await t.expect(start()).rejects.toThrow(/retry\.1s.*write on amq\.default/);
    // With the queues made beforehand, only a publish shows it.
    await (await queue.consume(() => {})).stop();
    await t.expect(start()).rejects.toThrow(/publish.*write on amq\.default/);
    await server.control('set_permissions', queue.name, '^$', '^amq\\.default$', `${own}$`);
    await (await start()).stop();
  });

  test('a stream is refused, and the check takes no message from a queue', async (t) => {
    await t.expect((await fresh('stream')).consume(() => {})).rejects.toThrow('it is a stream');
    for (const type of ['classic', 'quorum']) {
      const queue = await fresh(type);
      await queue.send(['one']);
      const seen: ConsumeMessage[] = [];
      await stopAfter(
        t,
        consume(queue.source, (message) => seen.push(message)),
      );
      await waitFor('the message', () => seen.length);
      t.expect(seen[0].fields.redelivered).toBe(false);
    }
  });

  test('headers that nearly fill a frame are dead-lettered, with the connection intact', async (t) => {
    const queue = await fresh();
    const sizes = [6500, 7200, 7500, 7900, 8050];
    await queue.send(sizes.map((size) => ({ body: 'one', headers: { big: 'x'.repeat(size) } })));
    const source = { ...queue.source, url: `${server.url}?frameMax=8192` };
    const errors: Error[] = [];
    const options = { ...QUICK, maxAttempts: 2, onError: (error) => errors.push(error) };
    await stopAfter(
      t,
      consume(source, () => Promise.reject('y'.repeat(900)), options),
    );
    await deadLetters(queue, sizes.length);
    const stored = (await queue.dead()).map(({ headers }) => headers.big.length);
    t.expect([stored.toSorted(), errors]).toEqual([sizes, []]);
  });

  test('on a classic queue too, a message that kills its process is dead-lettered alone', async (t) => {
    const queue = await fresh('classic');
    await queue.send(['1', '2', 'fatal', '3', '4']);
    const fleet = startFleet(t, 1, ['rabbitmq', server.url, queue.name], { maxAttempts: 3 });
    await deadLetters(queue, 1);
    await waitFor('the neighbours', () => new Set(fleet.handled()).size === 4, 120_000);
    await waitFor('the culprit', async () =>
      (await queue.dead()).some(({ text }) => text === 'fatal'),
    );
    t.expect(fleet.kills).toBe(3);
  });

  test('what 0.1.0 declared and stored is used as it is', async (t) => {
    const { queues, messages } = SAMPLES.rabbitmq;
    const queue = await created(rabbitQueue(server.url, 'old'));
    await onChannel(server.url, async (channel) => {
      for (const [name, settings] of queues) await channel.assertQueue(name, settings);
      for (const [name, content, properties] of messages) {
        channel.sendToQueue(name, content, properties);
      }
    });
    const seen: object[] = [];
    await stopAfter(
      t,
      consume(queue.source, (message, { attempt }) => seen.push({ ...message, attempt })),
    );
    await waitFor('the waiting message', () => seen.length);
    t.expect(await queue.letters()).toMatchObject([{ reason: 'out of stock', attempts: 2 }]);
    t.expect(await queue.redrive()).toBe(1);
    await waitFor('the dead one', () => seen.length === 2);
    const whole = {
      fields: { exchange: 'old', routingKey: 'eu' },
      properties: { messageId: 'm', expiration: '600000', headers: { own: Buffer.from([0, 255]) } },
    };
    t.expect(seen).toMatchObject([
      { ...whole, content: Buffer.from('waits'), attempt: 3 },
      { ...whole, content: Buffer.from('dies'), attempt: 1 },
    ]);
  });

  test('the example', async (t) => {
    const output = await runExample('rabbitmq', { AMQP_URL: server.url });
    t.expect(output).toContain('Redrove 1');
  });
});

conformance({
  broker: 'rabbitmq',
  abortMidRedrive: abortAtThirdLook,
  consume: (queue, handler, options) => consume(queue.source, handler, options),
  address: () => server.url,
  queue: (name) => rabbitQueue(server.url, name),
  restart,
});

test('a handler that outlives a broker restart acknowledges nothing on the new channel', async (t) => {
  const queue = await fresh();
  await queue.send(['one']);
  const finishers: (() => void)[] = [];
  const errors: Error[] = [];
  const controller = new AbortController();
  const consumer = await queue.consume(
    (_, { signal }) =>
      new Promise<void>((resolve, reject) => {
        finishers.push(resolve);
        signal.addEventListener('abort', reject);
      }),
    { signal: controller.signal, onError: (error) => errors.push(error) },
  );
  await waitFor('the first delivery', () => finishers.length === 1);
  // RabbitMQ 3.10 finds no leader for a queue that was declared a moment before it was killed.
  await sleep(3000);
  await restart();
  await waitFor('the second delivery', () => finishers.length === 2);
  // Both have delivery tag 1, so a stray acknowledgement would remove the message.
  finishers[0]();
  await waitFor('the report', () => errors.some((error) => /acknowledge/.test(error.message)));
  controller.abort();
  await consumer.stop();
  await waitFor('the message to be back', async () => (await queue.remaining()) === 1);
  t.expect(errors[0].message).toContain('could not consume');
});
