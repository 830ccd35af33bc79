import { retry, retryInfo } from 'dasi';
import { stripe } from 'dasi/providers';
import Stripe from 'stripe';
import { describe, expect, test } from 'vitest';
import {
  AMBIGUOUS,
  AMBIGUOUS_AND_FUTILE,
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

const connect = (port, overrides = {}) =>
  new Stripe('sk_test_dummy', {
    host: '127.0.0.1',
    port,
    protocol: 'http',
    telemetry: false,
    maxNetworkRetries: 0,
    httpClient: Stripe.createFetchHttpClient(),
    ...overrides,
  });
const NODE_CLIENT = { httpClient: Stripe.createNodeHttpClient() };

const pay = (client, options?) =>
  client.paymentIntents.create({ amount: 500, currency: 'eur' }, options);
const fault = (status, error = {}, headers?) =>
  answer(status, { error: { type: 'invalid_request_error', message: 'no', ...error } }, headers);
const advice = (value) => ({ 'stripe-should-retry': String(value) });
const keysOf = (requests) => new Set(requests.map(({ headers }) => headers['idempotency-key']));

describe.each([
  ['fetch', {}],
  ['node:http', NODE_CLIENT],
])('over %s', (_, transport) => {
  test.each([
    ['a rate limit', fault(429, { code: 'rate_limit' }), NOT_APPLIED],
    ['a rate limit sent as a 400', fault(400, { code: 'rate_limit' }), NOT_APPLIED],
    ['a lock timeout', fault(429, { code: 'lock_timeout' }, advice(true)), NOT_APPLIED],
    ['a refusal that Stripe says to retry', fault(400, {}, advice(true)), NOT_APPLIED],
    ['a 429 that Stripe says not to retry', fault(429, {}, advice(false)), PERMANENT],
    ['Retry-After', fault(429, {}, { 'retry-after': '3' }), notAppliedFor(3000)],
    ['a declined card', fault(402, { type: 'card_error' }), PERMANENT],
    ['a bad API key', fault(401), PERMANENT],
    ['a key reused for another payment', fault(400, { type: 'idempotency_error' }), PERMANENT],
    ['a key in use', fault(409, { code: 'idempotency_key_in_use' }, advice(true)), AMBIGUOUS],
    ['a 500', fault(500, { type: 'api_error' }), AMBIGUOUS],
    ['a 503 that Stripe says to retry', fault(503, {}, advice(true)), AMBIGUOUS],
    ['a 500 that would be replayed', fault(500, {}, advice(false)), AMBIGUOUS_AND_FUTILE],
    ["a proxy's 502", answer(502, '<h1>Bad gateway</h1>'), AMBIGUOUS],
    ['a success cut short', cutShort, AMBIGUOUS],
    ['a reset', reset, AMBIGUOUS],
  ])('%s', async (_, reply, expected) => {
    const { port } = await serve(reply);
    expect(await verdicts(stripe, pay(connect(port, transport)))).toEqual(expected);
  });

  test('a refused connection', async () => {
    const { port } = await closedPort();
    expect(await verdicts(stripe, pay(connect(port, transport)))).toEqual(NOT_APPLIED);
  });

  test('a timeout', async () => {
    const { port } = await serve(hang);
    const call = pay(connect(port, { ...transport, timeout: 50 }));
    expect(await verdicts(stripe, call)).toEqual(AMBIGUOUS);
  });
});

test("a refused connection proves nothing after the SDK's own resend", async () => {
  const server = await serve(() => server.close());
  const error = await failureOf(pay(connect(server.port, NODE_CLIENT)));
  expect(error.detail.code).toBe('ECONNREFUSED');
  expect(stripe(error)).toBe('unsafe');
});

test("maxNetworkRetries: 0 and the fetch client switch the SDK's retries off", async () => {
  const sent = async (reply, overrides?) => {
    const { port, requests } = await serve(reply);
    await failureOf(pay(connect(port, overrides)));
    return requests.length;
  };
  expect(await sent(fault(500), { maxNetworkRetries: undefined })).toBeGreaterThan(1);
  expect(await sent(fault(500))).toBe(1);
  expect(await sent(reset, NODE_CLIENT)).toBe(2);
  expect(await sent(reset)).toBe(1);
});

test('a key made outside the operation is sent on every attempt', async () => {
  const { port, requests } = await serve(reset, fault(409), fault(503), answer(200, { id: 'pi' }));
  const client = connect(port);
  const idempotencyKey = crypto.randomUUID();
  const payment = await retry(() => pay(client, { idempotencyKey }), {
    shouldRetry: stripe.idempotent,
    baseDelay: 1,
  });
  expect(payment.id).toBe('pi');
  expect(requests).toHaveLength(4);
  expect(keysOf(requests)).toEqual(new Set([idempotencyKey]));
});

test('without one each attempt has its own key, so a payment in doubt is not repeated', async () => {
  const { port, requests } = await serve(fault(429), reset, answer(200));
  const client = connect(port);
  const error = await failureOf(retry(() => pay(client), { shouldRetry: stripe, baseDelay: 1 }));
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  expect(keysOf(requests).size).toBe(2);
});
