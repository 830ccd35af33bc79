// A write is never applied twice.
import { createServer as createTcpServer } from 'node:net';
import { retry, retryInfo, TimeoutError } from 'dasi';
import { createFetch } from 'dasi/http';
import { seededRandom } from 'dasi/testing';
import { Agent } from 'undici';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { freePort, listen, waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import {
  answer,
  cutBody,
  drop,
  failureOf,
  hang,
  manualClock,
  ok,
  quick,
  serve,
  serveOn,
} from './server.ts';

const post = { method: 'POST', body: 'order' };
const eager = { ...quick, shouldRetry: () => true, shouldRetryResponse: ({ ok }) => !ok };
const eagerOuter = { baseDelay: 1, maxAttempts: 20, retryNested: true, shouldRetry: () => true };
const settle = (promise) => promise.catch((error) => error);

describe.each([
  ['default options', quick],
  ['callbacks that say to retry everything', eager],
])('with %s', (_, options) => {
  test.each([
    ['drops the socket', drop],
    ['answers 500', answer(500)],
    ['answers 501', answer(501)],
    ['answers 503', answer(503)],
    ['answers 522', answer(522)],
    ['answers 529', answer(529)],
    ['answers 500 with advice that assumes a key', answer(500, { 'stripe-should-retry': 'true' })],
    ['answers 503 with Retry-After', answer(503, { 'retry-after': '1' })],
    ['answers nonsense', (response) => response.socket.end('nonsense\r\n\r\n')],
  ])('a POST or PATCH is sent once if the server %s', async (_, reply) => {
    for (const method of ['POST', 'PATCH']) {
      const server = await serve(reply, ok);
      const fallback = vi.fn();
      const fetch = createFetch({ ...options, fallback });
      const outcome = await settle(fetch(server.url, { ...post, method }));
      expect(retryInfo(outcome)).toMatchObject({ reason: 'unsafe', attempts: 1 });
      expect(server.received).toHaveLength(1);
      expect(fallback).not.toHaveBeenCalled();
    }
  });

  describe.each([301, 302, 303, 307, 308])('a POST that is stored and answered %i', (status) => {
    test.each([
      ['refuses the connection', undefined],
      ['answers 429', answer(429)],
      ['says to retry', answer(503, { 'x-should-retry': 'true' })],
    ])('is stored once if the next hop %s', async (_, reply) => {
      const location = reply ? (await serve(reply)).url : `http://127.0.0.1:${await freePort()}`;
      const server = await serve(answer(status, { location }));
      const fetch = createFetch(options);
      for (const input of [
        [server.url, post],
        [new Request(server.url, post)],
        [server.url, { ...post, integrity: 'sha256-AAAA' }],
      ]) {
        expect(retryInfo(await settle(fetch(...input)))?.reason).toBe('unsafe');
      }
      expect(server.received).toHaveLength(3);
    });
  });

  test.each(['attemptTimeout', 'totalTimeout'])(
    'a POST that meets %s is sent once',
    async (name) => {
      const clock = manualClock(9999);
      const server = await serve(clock.expire, ok);
      const error = await failureOf(
        createFetch({ ...options, clock, [name]: 9999 })(server.url, post),
      );
      expect(error).toBeInstanceOf(TimeoutError);
      expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 1 });
      await waitFor('the socket to close', () => !server.unfinished.size);
      expect(server.received).toHaveLength(1);
    },
  );

  test('a POST whose buffered response is cut is sent once', async () => {
    const server = await serve(cutBody, ok);
    const call = createFetch(options)(server.url, { ...post, retry: { buffer: true } });
    expect(retryInfo(await failureOf(call))?.reason).toBe('unsafe');
    expect(server.received).toHaveLength(1);
  });
});

describe('a POST is resent on proof that it was not applied', () => {
  test.each([
    [408, {}],
    [425, {}],
    [429, {}],
    [403, { 'x-ratelimit-remaining': '0' }],
    [500, { 'x-should-retry': 'true' }],
    [409, { 'Stripe-Should-Retry': 'true' }],
  ])('%i with %o', async (status, headers) => {
    const server = await serve(answer(status, headers), ok);
    expect((await createFetch(quick)(server.url, post)).status).toBe(200);
    expect(server.bodies()).toEqual(['order', 'order']);
  });

  test.each([
    ['a URL', (url) => [url, post]],
    ['a Request', (url) => [new Request(url, post)]],
    ['redirect: error', (url) => [url, { ...post, redirect: 'error' }]],
  ])('a closed port that then opens, given %s', async (_, input) => {
    const port = await freePort();
    let server: Awaited<ReturnType<typeof serve>>;
    const fetch = createFetch({
      ...quick,
      onRetry: async () => {
        server = await serveOn(port, ok);
      },
    });
    expect((await fetch(...input(`http://127.0.0.1:${port}`))).status).toBe(200);
    expect(server.bodies()).toEqual(['order']);
  });

  test('a name that does not resolve', async () => {
    const notFound = Object.assign(new Error('no such name'), { code: 'ENOTFOUND' });
    const dispatcher = new Agent({
      connect: { lookup: (_host, _options, done) => done(notFound) },
    });
    const error = await failureOf(createFetch(quick)('http://localhost', { ...post, dispatcher }));
    expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 8 });
  });

  test('a connection that closes during the TLS handshake', async () => {
    const server = createTcpServer((socket) => socket.once('data', () => socket.end()));
    const url = `https://127.0.0.1:${await listen(server)}`;
    onTestFinished(() => void server.close());
    expect(retryInfo(await failureOf(createFetch(quick)(url, post)))?.reason).toBe('exhausted');
  });

  test('but not once a later attempt is in doubt', async () => {
    const server = await serve(answer(429), drop, ok);
    const error = await failureOf(createFetch(quick)(server.url, post));
    expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  });
});

describe("a request's own shouldRetryResponse", () => {
  const isBusy = async (response) => (await response.clone().text()) !== 'done';
  const init = { ...post, retry: { shouldRetryResponse: isBusy } };

  test('resends a POST whatever the status', async () => {
    const server = await serve(answer(503), answer(200, {}, 'busy'), ok);
    expect(await (await createFetch(quick)(server.url, init)).text()).toBe('done');
    expect(server.bodies()).toEqual(['order', 'order', 'order']);
  });

  test('runs out like any other retry', async () => {
    const server = await serve(answer(503));
    const response = await createFetch(quick)(server.url, init);
    expect(retryInfo(response)).toMatchObject({ reason: 'exhausted', attempts: 8 });
  });

  test.each([
    ['it leaves the status to the rules', [answer(503)], () => undefined],
    ['the connection drops', [drop], isBusy],
    ['the body is cut while it reads', [cutBody], isBusy],
    ['a redirect came first', [answer(303, { location: '/next' }), answer(503)], isBusy],
  ])('does not resend a POST if %s', async (_, replies, shouldRetryResponse) => {
    const server = await serve(...replies, ok);
    const call = createFetch(quick)(server.url, { ...post, retry: { shouldRetryResponse } });
    expect(retryInfo(await settle(call))).toMatchObject({ reason: 'unsafe', attempts: 1 });
  });

  test('does not let an outer retry make a second key', async () => {
    const server = await serve(answer(503));
    const send = async () => {
      const keyed = { ...post, retry: { ...init.retry, idempotencyKey: true } };
      throw new Error('Failed', { cause: await createFetch(quick)(server.url, keyed) });
    };
    await failureOf(retry(send, eagerOuter));
    expect(server.received).toHaveLength(8);
  });
});

test("createFetch's shouldRetryResponse resends a POST only if it was refused", async () => {
  const server = await serve(answer(423), ok);
  const response = await createFetch({ ...quick, shouldRetryResponse: () => true })(
    server.url,
    post,
  );
  expect(retryInfo(response)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  expect(await response.text()).toBe('done');
});

test('idempotent: false protects a DELETE', async () => {
  const server = await serve(drop, ok);
  const call = createFetch(quick)(server.url, { method: 'DELETE', retry: { idempotent: false } });
  expect(retryInfo(await failureOf(call))?.reason).toBe('unsafe');
});

test('a POST cannot be polled', async () => {
  const server = await serve(ok);
  await expect(createFetch({ until: () => false })(server.url, post)).rejects.toThrow(/until/);
  expect(server.received).toEqual([]);
});

test('a POST that fetch refuses to make is a permanent failure', async () => {
  const server = await serve(ok);
  const error = await failureOf(
    createFetch(eager)(server.url, { ...post, headers: { 'a b': '' } }),
  );
  expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
});

describe('a POST that is safe to repeat', () => {
  test.each([
    ['idempotent', { retry: { idempotent: true } }],
    ['a key in an object', { headers: { 'IDEMPOTENCY-key': 'k' } }],
    ['a key in a list', { headers: [['Idempotency-Key', 'k']] }],
    ['a key in Headers', { headers: new Headers({ 'Idempotency-Key': 'k' }) }],
  ])('is retried, given %s', async (_, extra) => {
    const server = await serve(drop, answer(503), ok);
    expect((await createFetch(quick)(server.url, { ...post, ...extra })).status).toBe(200);
    expect(server.received).toHaveLength(3);
  });

  test('is not one with an empty key', async () => {
    const server = await serve(drop, ok);
    await failureOf(
      createFetch(quick)(server.url, { ...post, headers: { 'Idempotency-Key': '' } }),
    );
  });

  test('keeps one new key for all its attempts, or the key that it has', async () => {
    const server = await serve(drop, answer(409), ok);
    const fetch = createFetch(quick);
    const init = { ...post, headers: { tenant: 'a' }, retry: { idempotencyKey: true } };
    await fetch(server.url, init);
    await fetch(server.url, init);
    await fetch(server.url, { ...init, headers: { 'idempotency-key': 'mine' } });
    const [first, ...rest] = server.received.map(({ headers }) => headers['idempotency-key']);
    expect(first).toMatch(/^[\da-f-]{36}$/);
    expect(rest).toEqual([first, first, expect.not.stringMatching(first), 'mine']);
    expect(server.received[2].headers.tenant).toBe('a');
    expect(init.headers).toEqual({ tenant: 'a' });
  });

  test('takes a 409 on its first attempt as the answer', async () => {
    const server = await serve(answer(409), ok);
    const init = { ...post, retry: { idempotencyKey: true } };
    expect((await createFetch(quick)(server.url, init)).status).toBe(409);
  });
});

describe('inside an outer retry', () => {
  const orThrow = async (call, read = 'text') => {
    const response = await call;
    if (!response.ok) throw new Error('The order failed', { cause: response });
    return response[read]();
  };

  test.each([
    ['dropped', drop, undefined],
    ['dropped, with retry: false', drop, false],
    ['answered 503', answer(503), undefined],
    ['answered 200, and then cut', cutBody, undefined],
    ['answered with what does not parse', answer(200, {}, '<html>'), undefined],
  ])('a POST that is %s is sent once', async (_, reply, options) => {
    const server = await serve(reply, ok);
    const init = { ...post, retry: options };
    const send = () => orThrow(createFetch(quick)(server.url, init), 'json');
    expect(retryInfo(await failureOf(retry(send, eagerOuter)))?.reason).toBe('unsafe');
    expect(server.received).toHaveLength(1);
  });

  test.each([
    ['its answer', () => {}],
    ['its body', (response) => response.writeHead(200).write('half')],
  ])('a POST is sent once if the outer attempt times out waiting for %s', async (_, begin) => {
    const clock = manualClock(9999);
    const server = await serve((response) => {
      begin(response);
      if (!response.headersSent) clock.expire();
    }, ok);
    const send = async ({ signal }) => {
      const response = await createFetch(quick)(server.url, { ...post, signal });
      clock.expire();
      return new Response(response.body).text();
    };
    const error = await failureOf(retry(send, { ...eagerOuter, clock, attemptTimeout: 9999 }));
    expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 1 });
  });

  test.each([
    ['an error', new Error('slow')],
    ['a string', 'slow'],
    ["a sibling's refused connection", Object.assign(new Error('no'), { code: 'ECONNREFUSED' })],
  ])('a POST is sent once if it is aborted with %s', async (_, reason) => {
    for (const idempotencyKey of [false, true]) {
      let controller: AbortController;
      const server = await serve(() => controller.abort(reason), ok);
      const send = () => {
        controller = new AbortController();
        const { signal } = controller;
        return createFetch(quick)(server.url, { ...post, signal, retry: { idempotencyKey } });
      };
      const error = await failureOf(retry(send, eagerOuter));
      expect(error.cause).toBe(reason);
      if (reason instanceof Error)
        expect(error).toMatchObject({ ...reason, message: reason.message });
      expect(server.received).toHaveLength(1);
    }
  });

  test('a POST is sent once if a clone of its answer is cut', async () => {
    const server = await serve(cutBody, ok);
    const send = async () => (await createFetch()(server.url, post)).clone().text();
    expect(retryInfo(await failureOf(retry(send, eagerOuter)))?.reason).toBe('unsafe');
    expect(server.received).toHaveLength(1);
  });

  test('a POST is sent once if it is redirected to a 404', async () => {
    const server = await serve(answer(303, { location: '/next' }), answer(404));
    await failureOf(retry(() => orThrow(createFetch()(server.url, post)), eagerOuter));
    expect(server.received).toHaveLength(2);
  });

  test('a POST is sent once if a callback throws', async () => {
    const fail = () => Promise.reject(new Error('A bug'));
    for (const name of ['onGiveUp', 'shouldRetryResponse']) {
      const server = await serve(answer(500), ok);
      await failureOf(retry(() => createFetch({ [name]: fail })(server.url, post), eagerOuter));
      expect(server.received).toHaveLength(1);
    }
  });

  test('a POST that was turned away is tried again after an outer timeout', async () => {
    const clock = manualClock(9999);
    const server = await serve(answer(429), ok);
    const fetch = createFetch({ onRetry: clock.expire });
    const send = ({ signal }) => orThrow(fetch(server.url, { ...post, signal }));
    expect(await retry(send, { baseDelay: 1, clock, attemptTimeout: 9999 })).toBe('done');
  });

  test.each([
    ['runs out', [drop, answer(429)], false],
    ['times out in a wait', [drop], true],
  ])('a POST never gets a second new key when it %s', async (_, replies, timesOut) => {
    const clock = manualClock(9999);
    const server = await serve(...replies);
    const fetch = createFetch({ ...quick, onRetry: () => timesOut && clock.expire() });
    const send = ({ signal }) =>
      orThrow(fetch(server.url, { ...post, signal, retry: { idempotencyKey: true } }));
    const error = await failureOf(retry(send, { ...eagerOuter, clock, attemptTimeout: 9999 }));
    expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 1 });
  });

  test('a GET that ran out is not multiplied', async () => {
    const server = await serve(answer(503));
    const send = () => orThrow(createFetch(quick)(server.url));
    expect(retryInfo(await failureOf(retry(send, { baseDelay: 1 })))?.reason).toBe('nested');
    expect(server.received).toHaveLength(8);
  });
});

test('a keyed POST is retried after attemptTimeout', async () => {
  const clock = manualClock(9999);
  const server = await serve(clock.expire, ok);
  const fetch = createFetch({ ...quick, clock, attemptTimeout: 9999 });
  expect((await fetch(server.url, { ...post, retry: { idempotencyKey: true } })).ok).toBe(true);
});

test('a POST with an aborted signal is not sent', async () => {
  const server = await serve(hang);
  const call = createFetch()(server.url, { ...post, signal: AbortSignal.abort('stop') });
  await expect(call).rejects.toBe('stop');
  expect(server.received).toEqual([]);
});

describe('2,000 POSTs through a proxy that cuts at random points', { timeout: 240_000 }, () => {
  const ORDERS = 2000;

  async function placeOrders(options) {
    const applied = new Array(ORDERS).fill(0);
    const keys = new Set();
    const random = seededRandom(7);
    const server = await serve((response, { headers, body }) => {
      if (random() < 0.1) return answer(429)(response);
      const key = headers['idempotency-key'] ?? Symbol();
      if (!keys.has(key)) applied[Number(body.toString())]++;
      keys.add(key);
      ok(response);
    });
    const proxy = await startProxy(server.port, (chunk, _direction, link) => {
      if (random() > 0.1) return link.forward(chunk);
      link.forward(chunk.subarray(0, random() * (chunk.length + 1)));
      link.cut();
    });
    onTestFinished(proxy.close);
    const fetch = createFetch({ ...eager, maxAttempts: 50, concurrency: 20 });
    const outcomes = await Promise.all(
      applied.map((_, order) =>
        settle(
          fetch(`http://127.0.0.1:${proxy.port}`, {
            method: 'POST',
            body: String(order),
            retry: { buffer: true, ...options },
          }),
        ),
      ),
    );
    return { applied, outcomes, arrivals: server.received.length };
  }

  test('are each applied at most once', async () => {
    const { applied, outcomes } = await placeOrders({});
    expect(Math.max(...applied)).toBe(1);
    expect(applied.filter((count, order) => outcomes[order].ok && !count)).toEqual([]);
    const failed = outcomes.filter((outcome) => !outcome.ok);
    expect(new Set(failed.map((error) => retryInfo(error).reason))).toEqual(new Set(['unsafe']));
    // The case that matters did occur: applied, yet the caller could not know.
    expect(applied.filter((count, order) => count && !outcomes[order].ok).length).toBeGreaterThan(
      50,
    );
  });

  test('are each applied exactly once with idempotency keys', async () => {
    const { applied, outcomes, arrivals } = await placeOrders({ idempotencyKey: true });
    expect(new Set(applied)).toEqual(new Set([1]));
    expect(outcomes.every((outcome) => outcome.ok)).toBe(true);
    expect(arrivals).toBeGreaterThan(ORDERS + 200);
  });
});

describe("an outer retry's until", () => {
  const polling = { baseDelay: 1, until: (response) => response.ok };

  test('does not resend a POST that may have been applied', async () => {
    const server = await serve(answer(500), ok);
    const error = await failureOf(retry(() => createFetch(quick)(server.url, post), polling));
    expect([retryInfo(error)?.reason, error.value.status]).toEqual(['unsafe', 500]);
    expect(server.received).toHaveLength(1);
  });

  test('resends one that was refused', async () => {
    const server = await serve(answer(423), ok);
    expect((await retry(() => createFetch(quick)(server.url, post), polling)).status).toBe(200);
  });
});
