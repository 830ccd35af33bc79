// Writes inside other calls, over real sockets.
import { createServer as createHttp2Server } from 'node:http2';
import { Worker } from 'node:worker_threads';
import { retry, retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { stripe } from 'dasi/providers';
import { H2CClient, fetch as undiciFetch } from 'undici';
import { expect, onTestFinished, test, vi } from 'vitest';
import { listen, waitFor } from '../support/process.ts';
import { answer, drop, failureOf, hang, manualClock, quick, serve } from './server.ts';

const post = { method: 'POST', body: 'order' };

test.for([answer(500), answer(500, { 'stripe-should-retry': 'true' }), drop])(
  'an error of your own does not resend a POST in doubt: %#',
  async (reply) => {
    const server = await serve(reply);
    const send = createFetch(quick);
    const operation = async () => {
      const response = await send(server.url, post).catch(() => undefined);
      if (!response?.ok) throw new Error('mine');
    };
    expect(retryInfo(await failureOf(retry(operation, { baseDelay: 1 }))).reason).toBe('unsafe');
    expect(server.received).toHaveLength(1);
  },
);

test("a provider's classifier protects a write from an outer timeout, with no signal", async () => {
  const server = await serve(hang);
  const clock = manualClock(5000);
  const charge = () =>
    retry(({ signal }) => fetch(server.url, { ...post, signal }), { shouldRetry: stripe });
  const call = failureOf(retry(charge, { clock, baseDelay: 1, attemptTimeout: 5000 }));
  await waitFor('the request', () => server.received.length);
  clock.expire();
  expect(retryInfo(await call)).toMatchObject({ reason: 'unsafe', attempts: 1 });
});

test("the platform's fetch with an aborted signal is tried once", async () => {
  const { url } = await serve(hang);
  const signal = AbortSignal.abort();
  const operation = vi.fn(() => fetch(url, { signal }));
  expect(await failureOf(retry(operation, { baseDelay: 1 }))).toBe(signal.reason);
  expect(operation).toHaveBeenCalledOnce();
});

test('an HTTP/2 reset under a POST and four GETs stops only the POST', async () => {
  const methods = [];
  const sockets = [];
  const server = createHttp2Server((request, response) => {
    const count = methods.push(request.method);
    if (count === 5) sockets[0].resetAndDestroy();
    if (count > 5) response.end('done');
  });
  server.on('connection', (socket) => sockets.push(socket));
  const url = `http://127.0.0.1:${await listen(server)}`;
  const dispatcher = new H2CClient(url);
  onTestFinished(() => dispatcher.destroy().then(() => void server.close()));
  const send = createFetch({ ...quick, fetch: undiciFetch });
  const write = failureOf(send(url, { method: 'POST', dispatcher }));
  await waitFor('the write', () => methods.length);
  const reads = [1, 2, 3, 4].map(() => retry(async () => (await send(url, { dispatcher })).text()));
  expect(await Promise.all(reads)).toEqual(Array(4).fill('done'));
  expect(retryInfo(await write).reason).toBe('unsafe');
  expect(methods.filter((method) => method === 'POST')).toHaveLength(1);
});

test('a reply that arrived while the event loop was stalled beats the timeout', async () => {
  // The server has a thread of its own, and answers only once this one has stalled.
  const flags = new Int32Array(new SharedArrayBuffer(8));
  const source = `
    const { parentPort, workerData: flags } = require('node:worker_threads');
    const server = require('node:http').createServer((_, response) => {
      parentPort.postMessage('received');
      Atomics.wait(flags, 0, 0);
      response.end('done', () => (Atomics.store(flags, 1, 1), Atomics.notify(flags, 1)));
    }).listen(0, '127.0.0.1', () => parentPort.postMessage(server.address().port));`;
  const worker = new Worker(source, { eval: true, workerData: flags });
  onTestFinished(() => void worker.terminate());
  const message = () => new Promise((resolve) => worker.once('message', resolve));
  const url = `http://127.0.0.1:${await message()}`;
  const clock = manualClock(1000);
  const call = createFetch({ clock, attemptTimeout: 1000 })(url, post);
  await message();
  Atomics.store(flags, 0, 1);
  Atomics.notify(flags, 0);
  Atomics.wait(flags, 1, 0);
  clock.now = () => 1200;
  clock.expire();
  expect(await (await call).text()).toBe('done');
});

test('events carry the method and the origin, and not the path', async () => {
  const server = await serve(answer(503), answer(200));
  const onRetry = vi.fn();
  await createFetch({ ...quick, onRetry })(`${server.url}/secret?token=secret`);
  const logged = JSON.stringify(onRetry.mock.calls[0][0]);
  expect(JSON.parse(logged)).toMatchObject({
    method: 'GET',
    origin: server.url,
    error: { status: 503 },
  });
  expect(logged).not.toContain('secret');
});
