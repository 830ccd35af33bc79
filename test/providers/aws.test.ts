import { Agent } from 'node:http';
import {
  DynamoDBClient,
  PutItemCommand,
  TransactWriteItemsCommand,
} from '@aws-sdk/client-dynamodb';
import { SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs';
import { retry, retryInfo } from 'dasi';
import { aws } from 'dasi/providers';
import { expect, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import {
  AMBIGUOUS,
  ambiguousFor,
  answer,
  awsSettings,
  closedPort,
  cutShort,
  failureOf,
  hang,
  NOT_APPLIED,
  notAppliedFor,
  PERMANENT,
  reset,
  serve,
  verdicts,
} from './support.ts';

const item = { TableName: 'orders', Item: { id: { S: '1' } } };
const dynamo = (url, overrides?) => new DynamoDBClient(awsSettings(url, overrides));
const put = (client, abortSignal?) => client.send(new PutItemCommand(item), { abortSignal });
const fault = (status, type, headers?) => answer(status, { __type: type, message: 'no' }, headers);
const skewed = { date: new Date(Date.now() + 3_600_000).toUTCString() };

test.each([
  ['throttling', fault(400, 'ThrottlingException'), NOT_APPLIED],
  ['used-up throughput', fault(400, 'ProvisionedThroughputExceededException'), NOT_APPLIED],
  ['an account limit', fault(400, 'RequestLimitExceeded'), NOT_APPLIED],
  ['SlowDown, though a 503', fault(503, 'SlowDown'), NOT_APPLIED],
  ['any 429', fault(429, 'Unheard'), NOT_APPLIED],
  ['a conflict', fault(400, 'TransactionConflictException'), NOT_APPLIED],
  ['a refusal modelled as retryable', fault(400, 'ReplicatedWriteConflictException'), NOT_APPLIED],
  ['a skewed clock', fault(400, 'InvalidSignatureException', skewed), NOT_APPLIED],
  ['a bad signature', fault(400, 'InvalidSignatureException'), PERMANENT],
  ['a failed condition', fault(400, 'ConditionalCheckFailedException'), PERMANENT],
  ['a denial', fault(403, 'AccessDeniedException'), PERMANENT],
  ['a 501', fault(501, 'NotImplemented'), PERMANENT],
  ['a 500', fault(500, 'InternalServerError'), AMBIGUOUS],
  ['a 500 with a skewed clock', fault(500, 'InternalServerError', skewed), AMBIGUOUS],
  ['a 503', fault(503, 'ServiceUnavailable'), AMBIGUOUS],
  ["a proxy's 502", answer(502, '<h1>Bad gateway</h1>'), AMBIGUOUS],
  ['a timeout sent as a 400', fault(400, 'RequestTimeout'), AMBIGUOUS],
  ['a transaction in progress', fault(400, 'TransactionInProgressException'), AMBIGUOUS],
  ['an unreadable success', answer(200, '<html>'), AMBIGUOUS],
  ['a success cut short', cutShort, AMBIGUOUS],
  ['a reset', reset, AMBIGUOUS],
  ['Retry-After', fault(400, 'Throttling', { 'retry-after': '2' }), notAppliedFor(2000)],
  ['its own hint', fault(400, 'Throttling', { 'x-amz-retry-after': '750' }), notAppliedFor(750)],
  ['a malformed hint', fault(400, 'Throttling', { 'x-amz-retry-after': 'soon' }), NOT_APPLIED],
  ['a hint on a 503', fault(503, 'ServiceUnavailable', { 'retry-after': '1' }), ambiguousFor(1000)],
])('%s', async (_, reply, expected) => {
  const { url } = await serve(reply);
  expect(await verdicts(aws, put(dynamo(url)))).toEqual(expected);
});

test.each([
  [['None', 'TransactionConflict'], NOT_APPLIED],
  [['ThrottlingError'], NOT_APPLIED],
  [['TransactionConflict', 'ConditionalCheckFailed'], PERMANENT],
])('a transaction cancelled for %j', async (codes, expected) => {
  const CancellationReasons = codes.map((Code) => ({ Code }));
  const { url } = await serve(
    answer(400, { __type: 'TransactionCanceledException', CancellationReasons }),
  );
  const command = new TransactWriteItemsCommand({ TransactItems: [{ Put: item }] });
  expect(await verdicts(aws, dynamo(url).send(command))).toEqual(expected);
});

test.each([
  ['RequestThrottled', NOT_APPLIED],
  ['KmsThrottled', NOT_APPLIED],
  ['QueueDoesNotExist', PERMANENT],
])("SQS's %s", async (type, expected) => {
  const { url } = await serve(fault(400, `com.amazonaws.sqs#${type}`));
  const command = new SendMessageCommand({ QueueUrl: `${url}/0/work`, MessageBody: 'hello' });
  const client = new SQSClient(awsSettings(url, { useQueueUrlAsEndpoint: false }));
  expect(await verdicts(aws, client.send(command))).toEqual(expected);
});

test('an expired token is retried only if the credentials can be renewed', async () => {
  const { url } = await serve(fault(400, 'ExpiredTokenException'));
  // The SDK hides `invalidate` on a provider that does not say that it keeps its own cache.
  const renewable = Object.assign(async () => awsSettings(url).credentials, {
    memoized: true,
    invalidate() {},
  });
  expect(await verdicts(aws, put(dynamo(url, { credentials: renewable })))).toEqual(NOT_APPLIED);
  expect(await verdicts(aws, put(dynamo(url)))).toEqual(PERMANENT);
});

test('a refused connection', async () => {
  const { url } = await closedPort();
  expect(await verdicts(aws, put(dynamo(url)))).toEqual(NOT_APPLIED);
});

test('a timeout while waiting for the answer', async () => {
  const { url } = await serve(hang);
  const client = dynamo(url, {
    requestHandler: { requestTimeout: 50, throwOnRequestTimeout: true },
  });
  expect(await verdicts(aws, put(client))).toEqual(AMBIGUOUS);
});

test('a timeout while waiting for a connection', async () => {
  const { url, requests } = await serve(hang);
  const httpAgent = new Agent({ maxSockets: 1 });
  put(dynamo(url, { requestHandler: { httpAgent } })).catch(() => {});
  await waitFor('the only socket to be taken', () => requests.length);
  const client = dynamo(url, { requestHandler: { httpAgent, connectionTimeout: 50 } });
  expect(await verdicts(aws, put(client))).toEqual(NOT_APPLIED);
  expect(requests).toHaveLength(1);
});

test('an abort proves nothing, whatever its reason', async () => {
  const refusal = await failureOf(put(dynamo((await closedPort()).url)));
  const controller = new AbortController();
  const { url } = await serve(() => controller.abort(refusal));
  expect(await verdicts(aws, put(dynamo(url), controller.signal))).toEqual(AMBIGUOUS);
});

test("throttling proves nothing after the SDK's own retries", async () => {
  const { url, requests } = await serve(reset, fault(400, 'ThrottlingException'));
  expect(await verdicts(aws, put(dynamo(url, { maxAttempts: 2 })))).toEqual(AMBIGUOUS);
  expect(requests).toHaveLength(2);
});

test("maxAttempts: 1 switches the SDK's retries off", async () => {
  const sent = async (maxAttempts) => {
    const { url, requests } = await serve(fault(500, 'InternalServerError'));
    await failureOf(put(dynamo(url, { maxAttempts })));
    return requests.length;
  };
  expect(await sent(undefined)).toBeGreaterThan(1);
  expect(await sent(1)).toBe(1);
});

test('a write is retried while throttled, and not once it is in doubt', async () => {
  const throttled = fault(400, 'ThrottlingException');
  const { url, requests } = await serve(throttled, throttled, reset, answer(200));
  const client = dynamo(url);
  const error = await failureOf(retry(() => put(client), { shouldRetry: aws, baseDelay: 1 }));
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 3 });
  expect(requests).toHaveLength(3);
});
