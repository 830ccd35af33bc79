import { setTimeout as sleep } from 'node:timers/promises';
import {
  DeleteQueueCommand,
  ReceiveMessageCommand,
  SendMessageCommand,
  type SQSClient,
} from '@aws-sdk/client-sqs';
import { permanent } from 'dasi';
import { consume } from 'dasi/sqs';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { runExample } from '../support/example.ts';
import { waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { type SqsEmulator, startSqs } from '../support/sqs.ts';
import { numbers } from './brokers/broker.ts';
import { batchLikeSqs } from './brokers/fifo.ts';
import { sqsQueue } from './brokers/sqs.ts';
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

let server: SqsEmulator;
beforeAll(async () => {
  server = await startSqs();
});
afterAll(() => server.stop());

const fresh = (attributes = {}, suffix = '') =>
  created(sqsQueue(server.endpoint, uniqueName() + suffix, attributes));

/** Lets a test see, delay or alter each request of one kind. `send` passes it on. */
function intercept(client: SQSClient, command: string, around) {
  client.middlewareStack.add(
    (next, { commandName }) =>
      (args) =>
        commandName === `${command}Command` ? around(args.input, () => next(args)) : next(args),
    { step: 'initialize' },
  );
}

describe.concurrent('SQS', () => {
  test('a handler outlasts the visibility timeout and fails; no renewal overwrites its backoff', async (t) => {
    const queue = await fresh({ VisibilityTimeout: '3' });
    await queue.send(['slow']);
    const applied: number[] = [];
    let isRenewalLate = false;
    intercept(queue.client, 'ChangeMessageVisibilityBatch', async ({ Entries }, send) => {
      // The fifth renewal is still on its way when the handler fails.
      if (applied.length === 4 && !isRenewalLate) {
        isRenewalLate = true;
        await sleep(300);
      }
      const result = await send();
      applied.push(Entries[0].VisibilityTimeout);
      return result;
    });
    const starts: number[] = [];
    let failedAt = 0;
    const handler = async (_, { attempt }) => {
      starts.push(Date.now());
      if (attempt > 1) return;
      await waitFor('the fifth renewal', () => isRenewalLate);
      failedAt = Date.now();
      fail();
    };
    await stopAfter(t, queue.consume(handler, { backoff: [6000], jitter: 'none' }));
    await waitFor('the second attempt', () => starts.length === 2);
    t.expect(applied).toEqual([3, 3, 3, 3, 3, 6]);
    t.expect(starts[1] - failedAt).toBeGreaterThanOrEqual(5995);
  });

  test('FIFO: while A1 fails A2 waits, with its attempts unused, and B1 runs', async (t) => {
    const queue = await fresh({}, '.fifo');
    await queue.send(['A1', 'A2', 'B1'].map((body) => ({ body, key: body[0] })));
    const runs: string[] = [];
    const handler = ({ text }, { attempt }) =>
      runs.push(`${text}#${attempt}`) && text === 'A1' && fail();
    await stopAfter(t, queue.consume(handler, { ...QUICK, maxAttempts: 3 }));
    await waitFor('A2', () => runs.length === 5);
    t.expect(runs.filter((run) => run[0] === 'A')).toEqual(['A1#1', 'A1#2', 'A1#3', 'A2#1']);
    t.expect(runs.indexOf('B1#1')).toBeLessThan(runs.indexOf('A1#3'));
    t.expect(await queue.dead()).toMatchObject([{ text: 'A1', key: 'A' }]);
  });

  test('FIFO: redrives keep the order, and deduplication does not swallow them', async (t) => {
    const queue = await fresh({}, '.fifo');
    await queue.send(numbers(4).map((body) => ({ body, key: 'group' })));
    const runs: string[] = [];
    const handler = ({ text }) => runs.push(text) && Promise.reject(permanent('no'));
    await stopAfter(t, queue.consume(handler));
    for (const round of [1, 2]) {
      await waitFor(
        'the deaths',
        async () => runs.length === 4 * round && !(await queue.remaining()),
      );
      t.expect(await queue.redrive()).toBe(4);
    }
    await waitFor('the third round', () => runs.length === 12);
    t.expect(runs.join('')).toBe('012301230123');
  });

  test('deletes share requests, and an entry that fails is sent again by itself', async (t) => {
    const queue = await fresh();
    await queue.send(numbers(10));
    const sizes: number[] = [];
    intercept(queue.client, 'DeleteMessageBatch', async (input, send) => {
      sizes.push(input.Entries.length);
      const dropped = sizes.length === 1 ? input.Entries.splice(3, 1) : [];
      const result = await send();
      result.output.Failed = dropped.map(({ Id }) => ({ Id, Code: 'Busy', SenderFault: false }));
      return result;
    });
    const errors: Error[] = [];
    let runs = 0;
    await stopAfter(
      t,
      queue.consume(() => runs++, { onError: (error) => errors.push(error) }),
    );
    await waitFor('an empty queue', async () => !(await queue.remaining()));
    t.expect({ sizes, runs }).toEqual({ sizes: [10, 1], runs: 10 });
    t.expect(errors).toMatchObject([{ message: t.expect.stringContaining('Busy') }]);
  });

  test('a receipt that SQS refuses is reported, and not sent again', async (t) => {
    const queue = await fresh({ VisibilityTimeout: '600' });
    await queue.send(['one']);
    let requests = 0;
    intercept(queue.client, 'ChangeMessageVisibilityBatch', (input, send) => {
      requests++;
      input.Entries[0].ReceiptHandle = 'expired';
      return send();
    });
    const errors: Error[] = [];
    await stopAfter(t, queue.consume(fail, { onError: (error) => errors.push(error) }));
    await waitFor('the report', () => errors.length);
    await sleep(1000);
    t.expect(errors[0].message).toContain('ReceiptHandleIsInvalid');
    t.expect({ requests, remaining: await queue.remaining() }).toEqual({
      requests: 1,
      remaining: 1,
    });
  });

  test('while the dead-letter queue is missing the original is kept, and others flow', async (t) => {
    const queue = await fresh({ VisibilityTimeout: '3' });
    const source = await queue.source();
    const errors: Error[] = [];
    const runs: unknown[] = [];
    const handler = ({ Body }) => runs.push(Body) && Body === 'bad' && fail();
    const options = { maxAttempts: 1, concurrency: 1, onError: (error) => errors.push(error) };
    await stopAfter(t, consume(source, handler, options));
    await queue.client.send(new DeleteQueueCommand({ QueueUrl: source.deadLetterQueueUrl }));
    await queue.send(['bad', 'good']);
    await waitFor('longer than the visibility timeout', () => errors.length >= 6);
    t.expect(errors[0].message).toContain(source.deadLetterQueueUrl);
    t.expect(await queue.remaining()).toBe(1);
    await queue.make(queue.deadName);
    await deadLetters(queue, 1);
    t.expect(runs).toEqual(['bad', 'good']);
  });

  test('the stored format: the reason goes only where it fits', async (t) => {
    const queue = await fresh();
    const attributes = (count: number) =>
      Object.fromEntries(numbers(count).map((n) => [`a${n}`, n]));
    const largest = 'x'.repeat(2 ** 20);
    await queue.send([0, 9, 10].map((count) => ({ body: `${count}`, headers: attributes(count) })));
    await queue.send([largest]);
    await stopAfter(t, queue.consume(fail, { maxAttempts: 1 }));
    await deadLetters(queue, 4);
    const stored = (await queue.dead()).map(({ text, headers }) => [
      text === largest ? 'largest' : text,
      Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, `${value}`])),
    ]);
    t.expect(Object.fromEntries(stored)).toEqual({
      0: { 'dasi-reason': 'failed', 'dasi-attempts': '1' },
      9: { ...attributes(9), 'dasi-reason': 'failed' },
      10: attributes(10),
      largest: {},
    });
  });

  test.for([
    { target: 'the same dead-letter queue', isOurs: true },
    { target: 'another queue', isOurs: false },
  ])('a redrive policy that points to $target comes before maxAttempts', async ({ isOurs }, t) => {
    const name = uniqueName();
    const target = isOurs ? `dead-${name}` : `other-${name}`;
    const deadLetterTargetArn = `arn:aws:sqs:us-east-1:000000000000:${target}`;
    const RedrivePolicy = JSON.stringify({ deadLetterTargetArn, maxReceiveCount: 2 });
    const queue = sqsQueue(server.endpoint, name, { RedrivePolicy });
    await queue.make(target);
    await queue.create();
    await queue.send(['one']);
    let runs = 0;
    let giveUps = 0;
    const consumer = await queue.consume(() => ++runs && fail(), {
      ...{ ...QUICK, onGiveUp: () => giveUps++ },
    });
    await waitFor('the move', () => queue.count(target));
    await consumer.stop();
    t.expect({ runs, giveUps }).toEqual({ runs: 2, giveUps: isOurs ? 1 : 0 });
    t.expect(await queue.remaining()).toBe(0);
  });

  test('a hint beyond the 12 hours that SQS allows is cut to fit', async (t) => {
    const queue = await fresh();
    await queue.send(['one']);
    let seconds = 0;
    intercept(queue.client, 'ChangeMessageVisibilityBatch', ({ Entries }, send) => {
      seconds = Entries[0].VisibilityTimeout;
      return send();
    });
    await stopAfter(t, queue.consume(fail, { shouldRetry: () => ({ after: 86_400_000 }) }));
    await waitFor('the backoff', () => seconds);
    t.expect(seconds).toBeGreaterThan(43_000);
    t.expect(seconds).toBeLessThan(43_200);
  });

  test('receiving goes on after the endpoint has been unreachable', async (t) => {
    const queue = await fresh({ VisibilityTimeout: '3' });
    const proxy = await startProxy(server.port);
    const errors: Error[] = [];
    const handled: string[] = [];
    const consumer = await sqsQueue(`http://127.0.0.1:${proxy.port}`, queue.name).consume(
      ({ text }) => handled.push(text),
      { onError: (error) => errors.push(error) },
    );
    proxy.tamper = (_chunk, _direction, link) => link.cut();
    await waitFor('two failures', () => errors.length >= 2);
    proxy.tamper = undefined;
    await queue.send(['one']);
    await waitFor('the message', () => handled.length);
    await consumer.stop();
    await proxy.close();
    t.expect(errors[0].message).toContain('could not receive messages');
  });

  test('a redrive does not take one empty answer for an empty queue', async (t) => {
    const queue = await fresh();
    await sqsQueue(server.endpoint, queue.deadName).send(numbers(15));
    let receives = 0;
    intercept(queue.client, 'ReceiveMessage', async (_, send) =>
      ++receives === 2 ? { output: {} } : send(),
    );
    t.expect(await queue.redrive()).toBe(15);
  });

  test("a redrive tells what is dead now by SQS's clock, where the local one is slow", async (t) => {
    const queue = await fresh();
    await sqsQueue(server.endpoint, queue.deadName).send(numbers(15));
    const ahead = 120_000;
    const later = (next) => async (input) => {
      const result = await next(input);
      result.response.headers.date = new Date(Date.now() + ahead).toUTCString();
      return result;
    };
    queue.client.middlewareStack.add(later, { step: 'deserialize' });
    intercept(queue.client, 'ReceiveMessage', async (_, send) => {
      const result = await send();
      for (const { Attributes } of result.output.Messages ?? [])
        Attributes.SentTimestamp = `${Number(Attributes.SentTimestamp) + ahead}`;
      return result;
    });
    t.expect(await queue.redrive()).toBe(15);
  });

  test.for(['queueUrl', 'deadLetterQueueUrl'])(
    'a missing %s rejects at the start',
    async (field, t) => {
      const source = await (await fresh()).source();
      const start = consume({ ...source, [field]: `${source[field]}-absent` }, () => {});
      await t.expect(start).rejects.toThrow(/-absent.*does not exist.*Create it/);
    },
  );

  test('a consumer needs no right to look at the dead-letter queue', async (t) => {
    const queue = await fresh();
    const denied = Object.assign(new Error('no'), { name: 'AccessDenied' });
    let refused = queue.deadName;
    intercept(queue.client, 'GetQueueAttributes', ({ QueueUrl }, send) =>
      QueueUrl.endsWith(`/${refused}`) ? Promise.reject(denied) : send(),
    );
    await stopAfter(
      t,
      queue.consume(() => {}),
    );
    refused = queue.name;
    await t.expect(queue.consume(() => {})).rejects.toThrow('needs sqs:GetQueueAttributes');
  });

  test.for([
    { count: 'far above maxAttempts', maxAttempts: 2, isMarked: false },
    { count: 'just above it', maxAttempts: 6, isMarked: true },
  ])('a message that another queue moved here is handled, with a count $count', async (each, t) => {
    const queue = await fresh();
    const deadLetterTargetArn = `arn:aws:sqs:us-east-1:000000000000:${queue.name}`;
    const origin = await fresh({
      RedrivePolicy: JSON.stringify({ deadLetterTargetArn, maxReceiveCount: 5 }),
    });
    await origin.send(['one']);
    const receive = { QueueUrl: (await origin.source()).queueUrl, VisibilityTimeout: 0 };
    await waitFor('the move', async () => {
      await origin.client.send(new ReceiveMessageCommand(receive));
      return queue.remaining();
    });
    // SQS marks such a message, and the emulator does not.
    intercept(queue.client, 'ReceiveMessage', async (_, send) => {
      const result = await send();
      for (const { Attributes } of (each.isMarked && result.output.Messages) || []) {
        Attributes.DeadLetterQueueSourceArn = origin.name;
      }
      return result;
    });
    const attempts: number[] = [];
    const { maxAttempts } = each;
    await stopAfter(
      t,
      queue.consume((_, { attempt }) => attempts.push(attempt), { maxAttempts }),
    );
    await waitFor('an empty queue', async () => !(await queue.remaining()));
    t.expect([attempts, await queue.deadCount()]).toEqual([[7], 0]);
  });

  test.for([false, true])(
    'FIFO: order is kept, in batches unless a redrive policy is set (%s)',
    async (hasPolicy, t) => {
      const name = `${uniqueName()}.fifo`;
      const deadLetterTargetArn = `arn:aws:sqs:us-east-1:000000000000:dead-${name}`;
      const RedrivePolicy = JSON.stringify({ deadLetterTargetArn, maxReceiveCount: 3 });
      const queue = await created(
        sqsQueue(server.endpoint, name, hasPolicy ? { RedrivePolicy } : {}),
      );
      await queue.send(numbers(100).map((body) => ({ body, key: `${Number(body) % 2}` })));
      const state = await batchLikeSqs(queue);
      const handled: number[][] = [[], []];
      const handler = ({ text }, { attempt }) => {
        if (['94', '96'].includes(text) && attempt < 3) fail();
        handled[text % 2].push(Number(text));
      };
      await stopAfter(t, queue.consume(handler, { ...QUICK, maxAttempts: 3 }));
      await waitFor('an empty queue', () => !state.held.length);
      t.expect(handled).toEqual([0, 1].map((odd) => numbers(50).map((n) => 2 * Number(n) + odd)));
      t.expect(state.batches > 50).toBe(hasPolicy);
    },
  );

  test('FIFO: reading says so when it cannot see behind the messages that stay', async (t) => {
    const queue = await fresh({}, '.fifo');
    const dead = sqsQueue(server.endpoint, queue.deadName);
    await dead.send(numbers(15).map((body) => ({ body, key: 'group' })));
    const warnings: string[] = [];
    const listener = ({ message }) => warnings.push(message);
    process.on('warning', listener);
    t.onTestFinished(() => void process.off('warning', listener));
    t.expect((await queue.letters()).length).toBeLessThan(15);
    await waitFor('the warning', () => warnings.some((text) => text.includes(queue.deadName)));
    t.expect(await queue.redrive()).toBe(15);
  });

  test('a dead-letter queue with a redrive policy of its own is not looked at', async (t) => {
    const queue = sqsQueue(server.endpoint, uniqueName());
    const deadLetterTargetArn = `arn:aws:sqs:us-east-1:000000000000:${queue.name}`;
    await queue.make(queue.name);
    const RedrivePolicy = JSON.stringify({ deadLetterTargetArn, maxReceiveCount: 1 });
    await queue.make(queue.deadName, { RedrivePolicy });
    await t.expect(queue.letters()).rejects.toThrow('redrive policy of its own');
  });

  test('a dead letter that 0.1.0 stored is read and redriven whole', async (t) => {
    const queue = await fresh();
    const QueueUrl = (await queue.source()).deadLetterQueueUrl;
    await queue.client.send(new SendMessageCommand({ QueueUrl, ...SAMPLES.sqs.dead }));
    t.expect(await queue.letters()).toMatchObject([{ reason: 'out of stock', attempts: 2 }]);
    t.expect(await queue.redrive()).toBe(1);
    const seen: unknown[] = [];
    await stopAfter(
      t,
      queue.consume(({ text, headers }, { attempt }) => seen.push([text, headers, attempt])),
    );
    await waitFor('the message', () => seen.length);
    t.expect(seen).toEqual([['dies', { own: Buffer.from([0, 255]) }, 1]]);
  });

  test('the example', async (t) => {
    const env = { AWS_ENDPOINT_URL_SQS: server.endpoint, AWS_EC2_METADATA_DISABLED: 'true' };
    t.expect(await runExample('sqs', env)).toContain('Redrove 1');
  });
});

conformance({
  broker: 'sqs',
  abortMidRedrive: abortAtThirdLook,
  consume: async (queue, handler, options) => consume(await queue.source(), handler, options),
  address: () => server.endpoint,
  // Short, so that what a killed worker held comes back soon.
  queue: (name) => sqsQueue(server.endpoint, name, { VisibilityTimeout: '6' }),
});
