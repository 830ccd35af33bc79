import { runInNewContext } from 'node:vm';
import { retry, retryInfo } from 'dasi';
import { expect, test } from 'vitest';
import { freePort } from '../support/process.ts';
import { rejection, throwing } from './helpers.ts';

const reasonFor = async (operation) =>
  retryInfo(await rejection(retry(operation, { maxAttempts: 1 }))).reason;
const withFields = (fields) => Object.assign(new Error('failed'), fields);
const fetchFailed = (code) => new TypeError('fetch failed', { cause: withFields({ code }) });
const cyclic = new Error('cyclic');
cyclic.cause = cyclic;

test.each([
  new Error('anything'),
  new SyntaxError('half a JSON body'),
  cyclic,
  withFields({ code: 'UNCERTAIN' }),
  withFields({ status: 'failed', response: null }),
  ...[399, 408, 425, 429, 500, 502, 503].map((status) => withFields({ status })),
  withFields({ status: 400, retryable: true }),
  withFields({ status: 502, cause: withFields({ status: 404 }) }),
  withFields({ name: 'TimeoutError', cause: withFields({ status: 404 }) }),
  withFields({ headers: 'text', data: null, lastError: 'text', retryAfter: NaN }),
  fetchFailed('ECONNRESET'),
  new TypeError('terminated'),
  new TypeError('Failed to fetch'),
  new TypeError('Load failed (example.com)'),
  new TypeError('NetworkError when attempting to fetch resource.'),
  new TypeError('error sending request for url'),
])('%o is retried', async (error) => {
  expect(await reasonFor(throwing(error))).toBe('exhausted');
});

test.each([
  new ReferenceError('x is not defined'),
  new RangeError('too big'),
  new TypeError('x is not a function'),
  runInNewContext('new TypeError("from another realm")'),
  ...[400, 401, 404, 409, 499, 501].map((status) => withFields({ status })),
  withFields({ statusCode: 404 }),
  withFields({ status: 503, retryable: false }),
  withFields({ lastError: withFields({ statusCode: 404 }) }),
  withFields({ status: 'error', response: { status: 404 } }),
  withFields({ code: 'CERT_HAS_EXPIRED' }),
  ...[
    'DEPTH_ZERO_SELF_SIGNED_CERT',
    'UNABLE_TO_VERIFY_LEAF_SIGNATURE',
    'ERR_TLS_CERT_ALTNAME_INVALID',
    'UND_ERR_INVALID_ARG',
  ].map(fetchFailed),
])('%o is not', async (error) => {
  expect(await reasonFor(throwing(error))).toBe('permanent');
});

test("fetch's real errors: a refused connection is retried, a bad URL is not", async () => {
  const port = await freePort();
  expect(await reasonFor(() => fetch(`http://127.0.0.1:${port}`))).toBe('exhausted');
  expect(await reasonFor(() => fetch('no url'))).toBe('permanent');
  expect(await reasonFor(() => fetch('unknown://127.0.0.1'))).toBe('permanent');
});
