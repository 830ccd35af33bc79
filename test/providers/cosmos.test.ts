import { CosmosClient } from '@azure/cosmos';
import { retry, retryInfo } from 'dasi';
import { cosmos } from 'dasi/providers';
import { expect, onTestFinished, test } from 'vitest';
import {
  AMBIGUOUS,
  ambiguousFor,
  answer,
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

function connect(endpoint, policy = {}) {
  const client = new CosmosClient({
    endpoint,
    key: btoa('dummy'),
    connectionPolicy: {
      enableEndpointDiscovery: false,
      retryOptions: { maxRetryAttemptCount: 0 },
      ...policy,
    },
  });
  onTestFinished(() => client.dispose());
  return client.database('shop').container('orders');
}

const create = (container) => container.items.create({ id: '1' });
const fault = (status, headers?) => answer(status, { code: 'Error', message: 'no' }, headers);
const hint = (milliseconds) => ({ 'x-ms-retry-after-ms': milliseconds });

/** Before its first write, the SDK reads the container's partition key. */
const DEFINITION = answer(200, { id: 'orders', partitionKey: { paths: ['/id'] } });

test.each([
  ['throttling', fault(429), NOT_APPLIED],
  ['throttling with a hint', fault(429, hint(340)), notAppliedFor(340)],
  ['a concurrent update', fault(449), NOT_APPLIED],
  ['a moved write region', fault(403, { 'x-ms-substatus': 3 }), NOT_APPLIED],
  ['a lagging replica', fault(404, { 'x-ms-substatus': 1002 }), NOT_APPLIED],
  ...[400, 401, 403, 404, 409, 412, 413].map((status) => [`a ${status}`, fault(status), PERMANENT]),
  ...[408, 410, 500, 503].map((status) => [`a ${status}`, fault(status), AMBIGUOUS]),
  ['a 503 with a hint', fault(503, hint(20)), ambiguousFor(20)],
  ['a 503 with no body', answer(503, ''), AMBIGUOUS],
  ["a proxy's 502", answer(502, '<h1>Bad gateway</h1>'), AMBIGUOUS],
  ['a success cut short', cutShort, AMBIGUOUS],
  ['a reset', reset, AMBIGUOUS],
])('%s', async (_, reply, expected) => {
  const { url, requests } = await serve(DEFINITION, reply);
  expect(await verdicts(cosmos, create(connect(url)))).toEqual(expected);
  expect(requests.map(({ method }) => method)).toEqual(['GET', 'POST']);
});

test('a refused connection', async () => {
  const { url } = await closedPort();
  expect(await verdicts(cosmos, create(connect(url)))).toEqual(NOT_APPLIED);
});

test('a timeout', async () => {
  const { url } = await serve(hang);
  const { database } = connect(url, { requestTimeout: 50 });
  expect(await verdicts(cosmos, database.delete())).toEqual(AMBIGUOUS);
});

test("maxRetryAttemptCount: 0 switches the SDK's retries of a 429 off", async () => {
  const sent = async (policy) => {
    const { url, requests } = await serve(DEFINITION, fault(429, hint(1)));
    await failureOf(create(connect(url, policy)));
    return requests.length - 1;
  };
  expect(await sent({ retryOptions: {} })).toBeGreaterThan(1);
  expect(await sent({})).toBe(1);
});

test("throttling proves nothing after the SDK's own failover", async () => {
  const account = (response) => {
    const regions = ['east', 'west'].map((name) => ({ name, databaseAccountEndpoint: url }));
    const locations = { writableLocations: regions, readableLocations: regions };
    answer(200, { id: 'shop', enableMultipleWriteLocations: true, ...locations })(response);
  };
  const { url, requests } = await serve(account, DEFINITION, fault(503), fault(429));
  const policy = { enableEndpointDiscovery: true, enableBackgroundEndpointRefreshing: false };
  const error = await failureOf(create(connect(url, policy)));
  expect(requests.filter(({ method }) => method === 'POST')).toHaveLength(2);
  expect([error.code, cosmos(error)]).toEqual([429, 'unsafe']);
});

test('the SDK still repeats a read whose connection is reset', async () => {
  const { url, requests } = await serve(reset, DEFINITION);
  await connect(url).read();
  expect(requests).toHaveLength(2);
});

test('a write waits out the hint, and is not repeated once it is in doubt', async () => {
  const { url, requests } = await serve(DEFINITION, fault(429, hint(30)), fault(408), answer(201));
  const container = connect(url);
  const delays = [];
  const error = await failureOf(
    retry(() => create(container), {
      shouldRetry: cosmos,
      baseDelay: 1,
      onRetry: ({ delay }) => delays.push(delay),
    }),
  );
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  expect(delays[0]).toBeGreaterThanOrEqual(30);
  expect(requests).toHaveLength(3);
});
