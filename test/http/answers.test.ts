import { connect, constants, createServer } from 'node:http2';
import { retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import nodeFetch from 'node-fetch';
import { expect, onTestFinished, test } from 'vitest';
import { listen, waitFor } from '../support/process.ts';
import { answer, drop, ok, quick, serve } from './server.ts';

const post = { method: 'POST', body: 'order' };
const json = { 'content-type': 'application/json' };

test.each([
  ['GET', answer(529), 2],
  ['GET', answer(522), 2],
  ['POST', answer(529), 1],
  ['POST', answer(498), 2],
  ['POST', answer(403, { 'retry-after': '0.01' }), 2],
  ['POST', answer(403, json, '{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}'), 2],
  ['POST', answer(403, json, '{"message":"Forbidden"}'), 1],
])('a %s is sent the right number of times (case %#)', async (method, reply, times) => {
  const server = await serve(reply, ok);
  const response = await createFetch(quick)(server.url, { method });
  expect(await response.text()).not.toBe('');
  expect(server.received).toHaveLength(times);
});

// Node 20's server does not know the method.
test('a QUERY is as safe to repeat as a GET', async () => {
  const statuses = [503, 200];
  const fetch = async () => new Response(null, { status: statuses.shift() });
  const init = { ...post, method: 'QUERY' };
  expect((await createFetch({ ...quick, fetch })('http://127.0.0.1', init)).status).toBe(200);
});

test("the wait in the body of Google's 429 is a hint", async () => {
  const server = await serve(answer(429, json, '{"error":{"details":[{"retryDelay":"90.5s"}]}}'));
  expect(retryInfo(await createFetch()(server.url)).retryAfter).toBe(90_500);
});

test.each([
  ['marked as replayed', drop, answer(409, { 'idempotent-replayed': 'true' }), 2],
  ['that may be replayed', drop, answer(409, json, '{"error":"Out of stock"}'), 3],
  ['after a refusal', answer(429), answer(409, {}, ''), 2],
  ['that says it is running', drop, answer(409, json, '{"code":"idempotency_key_in_use"}'), 8],
  ['that is empty', drop, answer(409, {}, ''), 8],
])('a 409 to a resent key, %s', async (_, first, conflict, times) => {
  const server = await serve(first, conflict);
  const init = { ...post, headers: { 'idempotency-key': 'a' } };
  const response = await createFetch({ ...quick, factor: 1 })(server.url, init);
  expect([response.status, server.received.length]).toEqual([409, times]);
});

test.each([
  ['NGHTTP2_REFUSED_STREAM', 2],
  ['NGHTTP2_INTERNAL_ERROR', 1],
])('a POST whose stream is closed with %s is sent %i times', async (code, times) => {
  let streams = 0;
  const server = createServer().on('stream', (stream) => {
    stream.on('error', () => {});
    if (streams++) stream.respond({ ':status': 200 }, { endStream: true });
    else stream.close(constants[code]);
  });
  const url = `http://127.0.0.1:${await listen(server, 0)}`;
  const session = connect(url);
  onTestFinished(() => {
    session.destroy();
    server.close();
  });
  // `fetch` speaks HTTP/2 only over TLS, so this wraps Node's real error as it would.
  const fetch = () =>
    new Promise((resolve, reject) => {
      session
        .request({ ':method': 'POST' })
        .on('response', () => resolve(new Response()))
        .on('error', (cause) => reject(new TypeError('fetch failed', { cause })))
        .end('order');
    });
  await createFetch({ ...quick, fetch })(url, post).catch(() => {});
  expect(streams).toBe(times);
});

test('an event leaves out the query of a URL that the error quotes', async () => {
  const server = await serve(drop, ok);
  const lines = [];
  const onRetry = (event) => lines.push(JSON.stringify(event));
  await createFetch({ ...quick, onRetry, fetch: nodeFetch })(`${server.url}/a?token=secret`);
  expect(lines).toEqual([expect.stringContaining(`${server.url}/a?*** failed`)]);
});

test('node-fetch can make the attempts, and its failed responses are closed', async () => {
  const endless = (response) => response.writeHead(503).write('busy');
  const server = await serve(endless, answer(429), drop, ok);
  const response = await createFetch({ ...quick, fetch: nodeFetch })(server.url);
  expect([await response.text(), server.received.length]).toEqual(['done', 4]);
  await waitFor('the sockets to close', () => !server.unfinished.size);
});

test("a test's stub need not be a whole Response", async () => {
  const stub = { ok: true, status: 200, json: async () => 6 };
  const fetch = createFetch({ fetch: async () => stub });
  expect(await (await fetch('http://stock.invalid')).json()).toBe(6);
});
