// Errors that no vendor's SDK made. Any of them can strike after the write has gone through.
import { DynamoDBClient, ListTablesCommand } from '@aws-sdk/client-dynamodb';
import { retry, retryInfo, TimeoutError, withScope } from 'dasi';
import { aws, cosmos, google, grpc, stripe, twilio } from 'dasi/providers';
import { createVirtualClock } from 'dasi/testing';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import {
  AMBIGUOUS,
  answer,
  awsSettings,
  closedPort,
  failureOf,
  NOT_APPLIED,
  PERMANENT,
  serve,
} from './support.ts';

const never = () => new Promise(() => {});
const errorWith = (fields) => Object.assign(new Error('no'), fields);

describe.each(Object.entries({ aws, cosmos, google, grpc, stripe, twilio }))('%s', (_, vendor) => {
  test.each([
    ['a plain error', new Error('no'), true],
    ['a bug', new TypeError('x is not a function'), false],
    ['a 429', errorWith({ status: 429, statusCode: 429, code: 429, headers: {} }), true],
    ['a 404', errorWith({ status: 404 }), false],
    ['a numeric code', errorWith({ code: 8 }), true],
    ['a borrowed name', errorWith({ name: 'ThrottlingException' }), true],
    ['a string', 'no', true],
    ['null', null, true],
    ['a bare object', Object.create(null), true],
  ])('%s is unsafe, and left to the default for idempotent work', (_, error, retried) => {
    expect([vendor(error), vendor.idempotent(error)]).toEqual(['unsafe', retried]);
  });

  test('any value at all is unsafe', () => {
    const property = fc.property(fc.anything(), (error) => vendor(error) === 'unsafe');
    fc.assert(property, { seed: 4 });
  });

  test("a write is not repeated because the operation's next request was refused", async () => {
    const { url } = await closedPort();
    const write = vi.fn(() => fetch(url));
    const error = await failureOf(retry(write, { shouldRetry: vendor, baseDelay: 1 }));
    expect(error.cause.code).toBe('ECONNREFUSED');
    expect(write).toHaveBeenCalledOnce();
  });

  test('attemptTimeout is unsafe, for an outer call too, unless the work is idempotent', async () => {
    const attempts = async (shouldRetry) => {
      const clock = createVirtualClock();
      const write = vi.fn(never);
      const inner = () => retry(write, { shouldRetry, clock, attemptTimeout: 10, maxAttempts: 2 });
      await failureOf(clock.run(retry(inner, { clock, maxAttempts: 3, retryNested: true })));
      return write.mock.calls.length;
    };
    expect(await attempts(vendor)).toBe(1);
    expect(await attempts(vendor.idempotent)).toBe(6);
  });
});

test("the SDK's error counts under the caller's own, but not under an abort", async () => {
  const failure = async (reply) => {
    const client = new DynamoDBClient(awsSettings((await serve(reply)).url));
    return failureOf(client.send(new ListTablesCommand()));
  };
  const wrapped = (cause) => {
    const error = new Error('Could not save', { cause: new Error('Query failed', { cause }) });
    return [aws(error), aws.idempotent(error)];
  };
  const refusal = await failure(answer(400, { __type: 'ThrottlingException' }));
  expect(wrapped(refusal)).toEqual(NOT_APPLIED);
  expect(wrapped(await failure(answer(400, { __type: 'ValidationException' })))).toEqual(PERMANENT);
  expect(wrapped(await failure(answer(500)))).toEqual(AMBIGUOUS);
  expect(wrapped(errorWith({ name: 'AbortError', cause: refusal }))).toEqual(AMBIGUOUS);
  expect(wrapped(new TimeoutError('late', { cause: refusal }))).toEqual(AMBIGUOUS);
});

test('totalTimeout in mid-write is unsafe, though its cause is a refusal', async () => {
  const { url } = await serve(answer(400, { __type: 'ThrottlingException' }));
  const client = new DynamoDBClient(awsSettings(url));
  const refusal = await failureOf(client.send(new ListTablesCommand()));
  const clock = createVirtualClock();
  const write = vi.fn(never).mockRejectedValueOnce(refusal);
  const options = { shouldRetry: aws, clock, totalTimeout: 1000 };
  const error = await failureOf(clock.run(retry(write, options)));
  expect(error.cause).toBe(refusal);
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
});

test.for([
  [stripe, 1],
  [stripe.idempotent, 8],
])(
  'a write that succeeds is not repeated when a later step times out: %#',
  async ([shouldRetry, times]) => {
    const clock = createVirtualClock();
    const charge = vi.fn();
    const order = () => retry(charge, { clock, shouldRetry }).then(never);
    await failureOf(clock.run(retry(order, { clock, attemptTimeout: 50 })));
    expect(charge).toHaveBeenCalledTimes(times);
  },
);

test("what follows a write may finish past its scope's deadline", async () => {
  const clock = createVirtualClock();
  const order = async () => {
    await retry(() => 'charged', { clock, shouldRetry: stripe });
    return retry(() => clock.sleep(100).then(() => 'saved'), { clock });
  };
  expect(await clock.run(withScope({ clock, timeout: 50 }, order))).toBe('saved');
});
