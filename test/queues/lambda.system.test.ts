// Events are built from the emulator's messages, and answered as Lambda's poller answers them.
import { setTimeout as sleep } from 'node:timers/promises';
import { DeleteMessageCommand, ReceiveMessageCommand } from '@aws-sdk/client-sqs';
import { permanent } from 'dasi';
import { createLambdaHandler } from 'dasi/sqs';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { type SqsEmulator, startSqs } from '../support/sqs.ts';
import { numbers } from './brokers/broker.ts';
import { batchLikeSqs } from './brokers/fifo.ts';
import { sqsQueue } from './brokers/sqs.ts';
import { created, fail, QUICK, uniqueName } from './conformance.ts';

let server: SqsEmulator;
beforeAll(async () => {
  server = await startSqs();
});
afterAll(() => server.stop());

async function setUp(handleRecord, options = {}, suffix = '') {
  const name = uniqueName() + suffix;
  const queue = await created(sqsQueue(server.endpoint, name, { VisibilityTimeout: '600' }));
  const source = await queue.source();
  const { client, queueUrl: QueueUrl } = source;
  const handler = createLambdaHandler(source, handleRecord, options);

  /** Gives the bodies that the handler reported as failed. */
  async function invoke(timeLeft = 60_000) {
    const { Messages = [] } = await client.send(
      new ReceiveMessageCommand({
        ...{ QueueUrl, MaxNumberOfMessages: 10, WaitTimeSeconds: 1 },
        ...{ MessageAttributeNames: ['All'], MessageSystemAttributeNames: ['All'] },
      }),
    );
    const Records = Messages.map((message) => ({
      messageId: message.MessageId,
      receiptHandle: message.ReceiptHandle,
      body: message.Body,
      attributes: message.Attributes,
      messageAttributes: Object.fromEntries(
        Object.entries(message.MessageAttributes ?? {}).map(([attribute, value]) => [
          attribute,
          {
            ...{ dataType: value.DataType, stringListValues: [], binaryListValues: [] },
            stringValue: value.StringValue,
            binaryValue: value.BinaryValue && Buffer.from(value.BinaryValue).toString('base64'),
          },
        ]),
      ),
      eventSource: 'aws:sqs',
      eventSourceARN: `arn:aws:sqs:us-east-1:000000000000:${name}`,
    }));
    const answer = await handler({ Records }, { getRemainingTimeInMillis: () => timeLeft });
    const stays = ({ messageId }) =>
      answer.batchItemFailures.some(({ itemIdentifier }) => itemIdentifier === messageId);
    for (const { receiptHandle } of Records.filter((record) => !stays(record))) {
      await client.send(new DeleteMessageCommand({ QueueUrl, ReceiptHandle: receiptHandle }));
    }
    return Records.filter(stays).map(({ body }) => body);
  }
  const drain = () =>
    waitFor('an empty queue', () => invoke().then(async () => !(await queue.remaining())));
  return { queue, handler, invoke, drain };
}

describe.concurrent('createLambdaHandler', () => {
  test('a failure backs off and is dead-lettered whole; the rest are deleted', async (t) => {
    const tries: number[][] = [];
    const { queue, invoke, drain } = await setUp(
      (record, { attempt }) => {
        if (record.body === 'invalid') throw permanent('invalid');
        if (record.body !== 'bad') return;
        tries.push([attempt, Date.now()]);
        record.body = record.messageAttributes.bytes.binaryValue = '';
        fail();
      },
      { backoff: [2000], jitter: 'none', maxAttempts: 2 },
    );
    const headers = { bytes: Buffer.from([0, 255]), words: 'é' };
    await queue.send(['good', { body: 'bad', headers }, 'invalid']);
    t.expect(await invoke()).toEqual(['bad']);
    await drain();
    t.expect(tries.map(([attempt]) => attempt)).toEqual([1, 2]);
    t.expect(tries[1][1] - tries[0][1]).toBeGreaterThanOrEqual(1995);
    t.expect(await queue.letters()).toMatchObject([
      { reason: 'invalid', attempts: 1 },
      {
        ...{ reason: 'failed', attempts: 2 },
        message: { text: 'bad', headers: { ...headers, words: Buffer.from('é') } },
      },
    ]);
  });

  test('FIFO: a failure holds back the rest of its group, with their attempts, and no other', async (t) => {
    const runs: string[] = [];
    const { queue, invoke } = await setUp(
      async ({ body }, { attempt }) => {
        await sleep(body === 'A1' ? 50 : 0);
        runs.push(`${body}#${attempt}`);
        if (body === 'A2' || (body === 'A3' && attempt === 1)) fail();
      },
      { ...QUICK, maxAttempts: 2 },
      '.fifo',
    );
    await queue.send(['A1', 'A2', 'A3', 'A4', 'B1'].map((body) => ({ body, key: body[0] })));
    const { held } = await batchLikeSqs(queue);
    t.expect(await invoke()).toEqual(['A2', 'A3', 'A4']);
    await waitFor('an empty queue', () => invoke().then(() => !held.length));
    t.expect(runs).toEqual(['B1#1', 'A1#1', 'A2#1', 'A2#2', 'A3#1', 'A3#2', 'A4#1']);
    t.expect(await queue.dead()).toMatchObject([{ text: 'A2', key: 'A' }]);
  });

  test('a handler that outlasts the invocation times out, and what had not begun stays', async (t) => {
    const signals: AbortSignal[] = [];
    const { queue, invoke } = await setUp(
      ({ body }, { signal }) => body === 'hangs' && new Promise(() => signals.push(signal)),
      { concurrency: 1, maxAttempts: 1 },
    );
    await queue.send(['good', 'hangs', 'unbegun']);
    t.expect(await invoke(8000)).toEqual(['unbegun']);
    t.expect(signals[0].aborted).toBe(true);
    t.expect(await queue.letters()).toMatchObject([
      { message: { text: 'hangs' }, reason: t.expect.stringContaining('timed out') },
    ]);
  });

  test('messages that rateLimit holds to the end stay, and are not dead', async (t) => {
    const options = { rateLimit: { limit: 2, per: 600_000 }, maxAttempts: 1 };
    const { queue, invoke } = await setUp(() => {}, options);
    await queue.send(numbers(5));
    t.expect(await invoke(5000)).toEqual(['2', '3', '4']);
    t.expect(await queue.deadCount()).toBe(0);
  });

  test('a message whose dead letter cannot be stored stays', async (t) => {
    const errors: Error[] = [];
    const options = { maxAttempts: 1, onError: (error) => errors.push(error) };
    const { queue, invoke } = await setUp(fail, options);
    await queue.send(['bad']);
    queue.client.middlewareStack.add(
      (next, { commandName }) =>
        (args) =>
          commandName === 'SendMessageCommand' ? fail() : next(args),
      { step: 'initialize' },
    );
    t.expect(await invoke(5000)).toEqual(['bad']);
    t.expect(errors[0].message).toContain('could not dead-letter');
  });

  test("an event that is not this queue's is refused", async (t) => {
    const { handler } = await setUp(fail);
    await t.expect(handler({})).rejects.toThrow('SQS trigger');
    const Records = [{ eventSourceARN: 'arn:aws:sqs:us-east-1:000000000000:other' }];
    await t.expect(handler({ Records })).rejects.toThrow('but queueUrl is');
    t.expect(await handler({ Records: [] })).toEqual({ batchItemFailures: [] });
  });
});
