import { setTimeout as sleep } from 'node:timers/promises';
import type { ConsumeMessage } from 'amqplib';
import { permanent } from 'dasi';
import { consume, redrive } from 'dasi/rabbitmq';
import { createVirtualClock } from 'dasi/testing';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { runExample } from '../support/example.ts';
import { freePort, waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { type RabbitMQ, startRabbitMQ } from '../support/rabbitmq.ts';
import { numbers } from './brokers/broker.ts';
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
      headers: { ...origin, 'dasi-waited': '128000' },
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

  test('the example', async (t) => {
    const output = await runExample('rabbitmq', { AMQP_URL: server.url });
    t.expect(output).toContain('Redrove 1');
  });
});

conformance({
  broker: 'rabbitmq',
  abortMidRedrive: abortAtThirdLook,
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
