// Bad input is refused before anything is connected to: these clients would throw if used.
import * as kafka from 'dasi/kafka';
import * as rabbitmq from 'dasi/rabbitmq';
import * as sqs from 'dasi/sqs';
import { describe, expect, test } from 'vitest';
import { freePort } from '../support/process.ts';

const unused = () => expect.unreachable();
const handler = () => {};
const sources = {
  rabbitmq: { url: `amqp://127.0.0.1:${await freePort()}`, queue: 'q' },
  sqs: { client: { send: unused }, queueUrl: 'q', deadLetterQueueUrl: 'dead' },
  kafka: { kafka: { consumer: unused, admin: unused }, topic: 't', groupId: 'g' },
};
const entries = { rabbitmq, sqs, kafka };

describe.for(Object.keys(entries))('%s', (name) => {
  const { consume, deadLetters, redrive } = entries[name];
  const source = sources[name];

  test.for([
    [{ totalTimeout: 1 }, /totalTimeout .* no meaning here/],
    [{ until: handler }, /until .* no meaning here/],
    [{ fallback: handler }, /fallback .* no meaning here/],
    [{ maxRetryAfter: 1 }, /maxRetryAfter .* no meaning here/],
    [{ retryNested: true }, /retryNested .* no meaning here/],
    [{ breaker: true }, /breaker .* no meaning here/],
    [{ pacing: { maxWait: 1 } }, /pacing must be a boolean/],
    [{ rateLimit: 5 }, /rateLimit must be/],
    [{ cost: { tokens: 1 } }, /not the unit of any rateLimit/],
    [{ retries: 3 }, /use maxAttempts/],
    [{ concurrency: Infinity }, /concurrency must be/],
    [{ maxAttempts: NaN }, /maxAttempts must be/],
    [{ jitter: 'decorrelated' }, /decorrelated/],
    [{ maxAttempts: Infinity, maxDelay: Infinity }, /cannot keep a wait above/],
    [{ backoff: () => -1 }, /backoff must return/],
  ])('refuses %o', async ([options, message]) => {
    await expect(consume(source, handler, options)).rejects.toThrow(message);
  });

  test('refuses a missing handler, a missing field and a misspelt one', async () => {
    await expect(consume(source)).rejects.toThrow('the handler must be a function');
    await expect(redrive(undefined)).rejects.toThrow('the source must be an object');
    await expect(redrive({ ...source, qeueu: 'q' })).rejects.toThrow('qeueu');
    await expect(redrive(source, { max: 1 })).rejects.toThrow('unknown option max');
    await expect(redrive(source, { limit: 0 })).rejects.toThrow('limit must be');
    await expect(redrive(source, handler)).rejects.toThrow('such as { filter }');
    await expect(deadLetters(source, { filter: /a/ }).next()).rejects.toThrow('filter must be');
    for (const field of Object.keys(source)) {
      const start = consume({ ...source, [field]: undefined }, handler);
      await expect(start).rejects.toThrow(`${field} must be`);
    }
  });

  test('an aborted signal rejects with its reason', async () => {
    const signal = AbortSignal.abort('stop');
    await expect(consume(source, handler, { signal })).rejects.toBe('stop');
    await expect(redrive(source, { signal })).rejects.toBe('stop');
  });
});

test.for([
  ['rabbitmq', { url: 'amqp://user:hunter2@:::' }, /^dasi: url must be [^2]*$/],
  ['rabbitmq', { url: new URL(sources.rabbitmq.url) }, /url must be a string/],
  ['rabbitmq', { queue: 'q'.repeat(250) }, /queue must be a name of 1 to 240 bytes/],
  ['sqs', { deadLetterQueueUrl: 'q' }, /must differ/],
  ['sqs', { queueUrl: 'q.fifo' }, /both be FIFO/],
  ['kafka', { groupId: 'my group' }, /groupId must be/],
  ['kafka', { topic: 't'.repeat(240) }, /too long/],
])('%s refuses the source %o', async ([name, fields, message]) => {
  const start = entries[name].consume({ ...sources[name], ...fields }, handler);
  await expect(start).rejects.toThrow(message);
});

test('SQS refuses a schedule with a wait above 12 hours', async () => {
  const start = sqs.consume(sources.sqs, handler, { backoff: [1000, 13 * 3_600_000] });
  await expect(start).rejects.toThrow('43200000 ms');
});
