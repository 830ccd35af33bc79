import axios from 'axios';
import { retry, retryInfo } from 'dasi';
import { twilio } from 'dasi/providers';
import Twilio from 'twilio';
import { expect, test } from 'vitest';
import {
  AMBIGUOUS,
  answer,
  closedPort,
  cutShort,
  failureOf,
  hang,
  NOT_APPLIED,
  PERMANENT,
  reset,
  serve,
  verdicts,
} from './support.ts';

function send(url, options = {}) {
  const client = Twilio(`AC${'0'.repeat(32)}`, 'dummy', options);
  client.api.baseUrl = url;
  return client.messages.create({ to: '+15005550006', from: '+15005550006', body: 'hello' });
}

const fault = (status, code) => answer(status, { status, code, message: 'no' });
const problem = (status, code) =>
  answer(status, { status, code, type: 'about:blank', title: 'no' });

test.each([
  ['too many requests', fault(429, 20429), NOT_APPLIED],
  ['a full queue', fault(429, 21611), NOT_APPLIED],
  ["a proxy's 429", answer(429, 'Slow down'), NOT_APPLIED],
  ['a 429 as a problem document', problem(429, 14107), NOT_APPLIED],
  ['a bad number', fault(400, 21211), PERMANENT],
  ['bad credentials', problem(401, 20003), PERMANENT],
  ['a 500', fault(500, 20500), AMBIGUOUS],
  ['a 503', problem(503, 20503), AMBIGUOUS],
  ["a proxy's 502", answer(502, '<h1>Bad gateway</h1>'), AMBIGUOUS],
  ['an unreadable success', answer(201, '<html>'), AMBIGUOUS],
  ['a success cut short', cutShort, AMBIGUOUS],
  ['a reset', reset, AMBIGUOUS],
])('%s', async (_, reply, expected) => {
  const { url } = await serve(reply);
  expect(await verdicts(twilio, send(url))).toEqual(expected);
});

test.each([
  ['too many requests', problem(429, 20429), true],
  ['a full queue', fault(429, 21611), true],
  ['a bad number', fault(400, 21211), false],
])('%s, from a minified SDK', async (_, reply, expected) => {
  const error = await failureOf(send((await serve(reply)).url));
  expect(twilio(Object.setPrototypeOf(error, class e extends Error {}.prototype))).toBe(expected);
});

test('a refused connection', async () => {
  expect(await verdicts(twilio, send((await closedPort()).url))).toEqual(NOT_APPLIED);
});

test("a refused connection under someone else's axios", async () => {
  const call = axios.post((await closedPort()).url, {}, { proxy: false });
  expect(await verdicts(twilio, call)).toEqual(AMBIGUOUS);
});

test('a timeout', async () => {
  const { url } = await serve(hang);
  expect(await verdicts(twilio, send(url, { timeout: 50 }))).toEqual(AMBIGUOUS);
});

test("the SDK's retries are off without autoRetry, and maxRetries: 0 does not stop them", async () => {
  const sent = async (options) => {
    const { url, requests } = await serve(fault(429, 20429));
    await failureOf(send(url, options));
    return requests.length;
  };
  expect(await sent({})).toBe(1);
  expect(await sent({ autoRetry: false })).toBe(1);
  expect(await sent({ autoRetry: true, maxRetries: 0, maxRetryDelay: 1 })).toBeGreaterThan(1);
});

test('a message is retried while throttled, and not once it is in doubt', async () => {
  const { url, requests } = await serve(fault(429, 20429), fault(500, 20500), answer(201));
  const error = await failureOf(retry(() => send(url), { shouldRetry: twilio, baseDelay: 1 }));
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  expect(requests).toHaveLength(2);
});
