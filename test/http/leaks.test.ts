import { getEventListeners } from 'node:events';
import { retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { Agent } from 'undici';
import { describe, expect, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { answer, collectGarbage, failureOf, manualClock, ok, quick, serve } from './server.ts';

const MEGABYTE = Buffer.alloc(1024 * 1024, 'x');
const stall = (response) => response.writeHead(503).write('the start');

test.each([
  ['1 MB bodies', answer(503, {}, MEGABYTE)],
  ['bodies that never end', stall],
])('forty 503s with %s pass through a pool of two sockets', async (_, reply) => {
  const server = await serve(...new Array(40).fill(reply), ok);
  const dispatcher = new Agent({ connections: 2 });
  const fetch = createFetch({ ...quick, factor: 1, maxAttempts: 50 });
  const get = async () => (await fetch(server.url, { dispatcher })).text();
  expect(await Promise.all([get(), get(), get(), get()])).toEqual(new Array(4).fill('done'));
  await waitFor('every socket to come free', () => !dispatcher.stats[server.url]?.running);
  expect(server.unfinished.size).toBe(0);
});

test('the socket is free during the wait', async () => {
  const server = await serve(answer(503, {}, MEGABYTE), ok);
  const dispatcher = new Agent({ connections: 1 });
  const onRetry = async () => (await fetch(`${server.url}/during`, { dispatcher })).text();
  await createFetch({ ...quick, onRetry })(server.url, { dispatcher });
  expect(server.received.map(({ path }) => path)).toEqual(['/', '/during', '/']);
});

test.each([
  [100, 100],
  [MEGABYTE.length, 64 * 1024],
])('if no retry follows a wait, %i bytes of body leave %i', async (size, kept) => {
  const clock = manualClock(9999);
  const server = await serve(answer(503, { a: 'b' }, MEGABYTE.subarray(0, size)));
  const onRetry = () => void setTimeout(clock.expire);
  const fetch = createFetch({
    clock,
    totalTimeout: 9999,
    backoff: [9000],
    jitter: 'none',
    onRetry,
  });
  const response = await fetch(server.url);
  expect(retryInfo(response)).toMatchObject({ reason: 'timeout', attempts: 1 });
  expect(response).toMatchObject({ status: 503, url: `${server.url}/`, bodyUsed: false });
  expect(response.headers.get('a')).toBe('b');
  expect(await response.text()).toHaveLength(kept);
});

describe('a response that the caller never gets is closed', () => {
  const fail = () => Promise.reject(new Error('A bug'));
  test.each([
    ['fallback', { maxAttempts: 1, fallback: () => 'cached' }],
    ['a throw in onRetry', { onRetry: fail }],
    ['a throw in shouldRetry', { shouldRetry: fail }],
    ['a throw in onGiveUp', { maxAttempts: 1, onGiveUp: fail }],
    ['the breaker', { breaker: { minimumCalls: 1 } }],
  ])('after %s', async (_, options) => {
    const server = await serve(stall);
    // Held, because collecting a response would close it too.
    const responses = [];
    const shouldRetryResponse = (response) => void responses.push(response);
    await createFetch({ ...quick, shouldRetryResponse, ...options })(server.url).catch(() => {});
    await waitFor('the socket to close', () => !server.unfinished.size, 10_000);
    expect(responses).toHaveLength(1);
  });

  test('if it comes after the attempt timed out', async () => {
    const clock = manualClock(9999);
    const server = await serve(stall);
    let late: Promise<Response>;
    const deaf = (url) => {
      late = fetch(url);
      clock.expire();
      return late;
    };
    const options = { clock, attemptTimeout: 9999, maxAttempts: 1, fetch: deaf };
    await failureOf(createFetch(options)(server.url));
    await late;
    await waitFor('the socket to close', () => !server.unfinished.size, 10_000);
  });
});

describe('one long-lived signal', () => {
  const listeners = (signal) => getEventListeners(signal, 'abort').length;
  const isReleased = async (signal) => {
    await collectGarbage();
    return !listeners(signal);
  };

  test('has one listener, and none once the responses are gone', async () => {
    const server = await serve((response) =>
      answer(server.received.length % 3 ? 200 : 429)(response),
    );
    const { signal } = new AbortController();
    const fetch = createFetch({ ...quick, signal, attemptTimeout: 60_000 });
    const send = async (at) => {
      const init = { method: 'POST', body: 'a', signal };
      const response = await (at % 2 ? fetch(server.url, init) : fetch(server.url, { signal }));
      if (at % 5) await response.text();
    };
    for (let at = 0; at < 300; at++) await send(at);
    expect(listeners(signal)).toBe(1);
    await waitFor('the listener to go', () => isReleased(signal), 20_000);
  });

  test('retains nothing of a million requests', { timeout: 240_000 }, async () => {
    const { signal } = new AbortController();
    // One in twenty has a body, to keep the test short: a stream costs far more than the rest.
    const empty = new Response(null);
    let sent = 0;
    const fetch = createFetch({ fetch: async () => (sent++ % 20 ? empty : new Response('done')) });
    const heapAfter = async (requests) => {
      for (let done = 0; done < requests; done++) await fetch('http://127.0.0.1/', { signal });
      await waitFor('the listener to go', () => isReleased(signal), 20_000);
      return process.memoryUsage().heapUsed;
    };
    const before = await heapAfter(20_000);
    expect((await heapAfter(1_000_000)) - before).toBeLessThan(8_000_000);
  });
});

describe.each(['GET', 'POST'])('the response to a %s is collected', (method) => {
  test.each([
    ['a listener', (owner) => owner.controller.signal.addEventListener('abort', () => owner)],
    ["its reason's stack", (owner) => owner.stop()],
  ])('though its signal leads back to it through %s', async (_, link) => {
    const server = await serve(ok);
    const lifetime = new AbortController();
    const send = async (fetch) => {
      const owner = {
        controller: new AbortController(),
        response: undefined,
        stop() {
          this.controller.abort();
        },
      };
      owner.response = await fetch(server.url, { method, signal: owner.controller.signal });
      await owner.response.text();
      link(owner);
      return new WeakRef(owner.response);
    };
    const responses = [
      await send(createFetch()),
      await send(createFetch({ signal: lifetime.signal })),
    ];
    const areGone = () => collectGarbage().then(() => responses.every((each) => !each.deref()));
    await waitFor('the responses to go', areGone, 10_000);
    expect(lifetime.signal.aborted).toBe(false);
  });
});

test('a signal ends a download through two layers, after a collection', async () => {
  const server = await serve((response) => response.write('the start'));
  const controller = new AbortController();
  const fetch = createFetch({ fetch: createFetch() });
  const text = (await fetch(server.url, { signal: controller.signal })).text();
  await collectGarbage();
  controller.abort();
  expect((await failureOf(text)).name).toBe('AbortError');
});

test('idle keys are dropped, but not a busy one or an open breaker', async () => {
  const gauges = [];
  const fetch = createFetch({
    maxAttempts: 1,
    breaker: { minimumCalls: 1, cooldown: 1e9 },
    key: (url) => url.pathname,
    observer: { onTraffic: (gauge) => gauges.push(new WeakRef(gauge)) },
    fetch: (url) =>
      url.endsWith('busy')
        ? new Promise(() => {})
        : Promise.resolve(new Response(null, { status: url.endsWith('down') ? 503 : 200 })),
  });
  const get = (path) => fetch(`http://127.0.0.1/${path}`);
  get('busy');
  await get('down');
  for (let key = 0; key < 5000; key++) await get(key);
  await collectGarbage();
  expect(gauges.filter((gauge) => gauge.deref()).length).toBeLessThanOrEqual(1000);
  get('busy');
  await expect(get('down')).rejects.toThrow('breaker is open');
  expect(gauges).toHaveLength(5002);
});
