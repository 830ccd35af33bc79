import { once } from 'node:events';
import { createServer } from 'node:http';
import http2 from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import { createRetrier, retry, withScope } from 'dasi';
import { createFetch } from 'dasi/http';
import { requestScope } from 'dasi/server';
import { createVirtualClock } from 'dasi/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { answer, hang, ok, quick, serve } from '../http/server.ts';
import { waitFor } from '../support/process.ts';
import { connectTo, exhaust, fail, keepRetrying, outlast, start } from './support.ts';

function scoped(handle, options, create = createServer) {
  const scope = requestScope(options);
  return start(
    create((request, response) => scope(request, response, () => handle(response, request))),
  );
}

test('refuses a bad option, and a framework that it does not fit, by name', () => {
  expect(() => requestScope({ timeout: '5s' })).toThrow('timeout must be milliseconds above 0');
  expect(() => requestScope({ deadline: 5 })).toThrow('unknown option deadline');
  expect(() => requestScope({ headers: {} })).toThrow('use requestScope()');
  expect(() => requestScope()({}, () => {})).toThrow('use withRequestScope');
});

describe('request-timeout-ms', () => {
  /** The deadline that a handler has, as it would pass it on. Time stands still. */
  async function deadlineFor(header, timeout) {
    const echo = async (_, init) =>
      new Response(new Headers(init.headers).get('request-timeout-ms'));
    const send = createFetch({ sendTimeout: true, fetch: echo, fallback: () => new Response('0') });
    const handle = async (response) => response.end(await (await send('http://127.0.0.1')).text());
    const url = await scoped(handle, { timeout, clock: createVirtualClock() });
    return (await fetch(url, { headers: { 'request-timeout-ms': header } })).text();
  }

  test.each([
    ['1000', '900'],
    ['1000.0', '900'],
    ['30000', '29500'],
    ['0', '0'],
    ['999999', '60000'],
  ])('%s leaves %s of a minute', async (header, left) => {
    expect(await deadlineFor(header, 60_000)).toBe(left);
  });

  test.each(['', 'soon', '-5', '1e2', '0x10', '5s', 'NaN', 'Infinity', '10, 20', '9'.repeat(400)])(
    '%.20s is ignored',
    async (header) => {
      expect(await deadlineFor(header, 60_000)).toBe('60000');
      expect(await deadlineFor(header, undefined)).toBe('');
    },
  );

  test('binds until the answer begins to go out, and `timeout` until it ends', async () => {
    const url = await scoped(
      async (response) => {
        response.writeHead(200);
        response.write(`${await keepRetrying()} `);
        response.write(`${await outlast(0)} `);
        response.end(await keepRetrying());
      },
      { timeout: 1500 },
    );
    const response = await fetch(url, { headers: { 'request-timeout-ms': '20' } });
    expect(await response.text()).toBe('timeout done timeout');
  });
});

describe('a 5xx', () => {
  async function headersAfter(work, respond = (response) => response.writeHead(503), headers = {}) {
    const url = await scoped(async (response) => {
      await work().catch(() => {});
      respond(response);
      response.end();
    });
    return (await fetch(url, { headers })).headers;
  }
  const adviceAfter = async (...args) => (await headersAfter(...args)).get('x-should-retry');
  const fromBelow = async (init) => {
    const { url } = await serve(answer(503, { 'x-should-retry': 'false' }));
    return createFetch(quick)(url, init);
  };

  test.each([
    ['retries', exhaust],
    ['retries deep inside', () => withScope({}, () => retry(() => exhaust(), { maxAttempts: 1 }))],
    ['a fallback that throws', () => exhaust({ fallback: fail })],
    ["another service's retries", fromBelow],
    ["another service's retries for a POST", () => fromBelow({ method: 'POST' })],
    [
      'a wait for its turn',
      () => {
        const retrier = createRetrier({ concurrency: 1 });
        void retrier.run(() => sleep(200));
        return retrier.run(fail, { totalTimeout: 20 });
      },
    ],
  ])('says not to retry after %s', async (_, work) => {
    expect(await adviceAfter(work)).toBe('false');
  });

  test.each([
    ['no call', fail],
    ['one attempt', () => exhaust({ maxAttempts: 1 })],
    ['retries that succeeded', () => outlast(0)],
    ['a fallback', () => exhaust({ fallback: () => 'stale' })],
    ['an open breaker', () => createRetrier({ ...quick, breaker: { minimumCalls: 2 } }).run(fail)],
    [
      'stopRetrying',
      () => {
        const retrier = createRetrier(quick);
        const onRetry = ({ attempt }) => void (attempt === 2 && retrier.stopRetrying());
        return retrier.run(fail, { onRetry });
      },
    ],
  ])('says nothing after %s', async (_, work) => {
    expect(await adviceAfter(work)).toBe(null);
  });

  test.each([
    ['set', (response) => response.setHeader('X-Should-Retry', 'true').writeHead(503)],
    ['given to writeHead', (response) => response.writeHead(503, { 'X-Should-Retry': 'true' })],
    ['given as a list', (response) => response.writeHead(503, 'No', ['x-should-retry', 'true'])],
  ])("keeps the handler's own header, %s", async (_, respond) => {
    expect(await adviceAfter(exhaust, respond)).toBe('true');
  });

  test.each([200, 404, 429])('is not a %i', async (status) => {
    expect(await adviceAfter(exhaust, (response) => response.writeHead(status))).toBe(null);
  });

  test("says so if the caller's deadline alone is to blame", async () => {
    const hang = () => retry(() => new Promise(() => {}));
    const blames = async (work, time) =>
      (await headersAfter(work, undefined, { 'request-timeout-ms': time })).get(
        'request-timed-out',
      );
    expect(await blames(hang, '20')).toBe('true');
    expect(await blames(() => exhaust({ maxAttempts: 1 }), '60000')).toBe(null);
    const failThenHang = ({ attempt }) => (attempt < 3 ? fail() : new Promise(() => {}));
    expect(await blames(() => retry(failThenHang, { baseDelay: 1 }), '1000')).toBe(null);
  });
});

describe('a hang-up', () => {
  test('stops the retries of every pipelined request', async () => {
    const calls = [];
    const connection = connectTo(await scoped(() => calls.push(keepRetrying())));
    for (let sent = 0; sent < 20; sent++) connection.get('/');
    await waitFor('the calls', () => calls.length === 20);
    connection.socket.destroy();
    expect(await Promise.all(calls)).toEqual(Array(20).fill('stopped'));
  });

  test('binds calls that begin after it, until the handler has answered', async () => {
    let outcomes: Promise<unknown>;
    const handle = async (response) => {
      await once(response, 'close');
      const [first, before] = [await retry(() => 'made'), await outlast(0)];
      response.end();
      return [first, before, await outlast(0)];
    };
    const connection = connectTo(
      await scoped((response) => {
        outcomes = handle(response);
      }),
    );
    connection.get('/');
    await waitFor('the request', () => !!outcomes);
    connection.socket.destroy();
    expect(await outcomes).toEqual(['made', 'stopped', 'done']);
  });

  test('stops the retries behind a streamed response', async () => {
    let call: Promise<unknown>;
    const url = await scoped((response) => {
      response.write('begun');
      call = keepRetrying();
    });
    await (await fetch(url)).body.cancel();
    expect(await call).toBe('stopped');
  });

  test('does not stop the write that follows a write', async () => {
    const [charges, orders] = [await serve(ok), await serve(answer(429), answer(429), ok)];
    const send = createFetch(quick);
    let saved: Promise<unknown>;
    const handle = async (response) => {
      await send(charges.url, { method: 'POST' });
      if (!response.destroyed) await once(response, 'close');
      return (await send(orders.url, { method: 'POST' })).status;
    };
    const connection = connectTo(
      await scoped((response) => {
        saved = handle(response);
      }),
    );
    connection.get('/');
    await waitFor('the charge', () => charges.received.length);
    connection.socket.destroy();
    expect(await saved).toBe(200);
  });

  /** How a request that is under way at the hang-up ends, if its server answers a little later. */
  async function outcomeOf(send, { incoming = 'GET', method = 'GET', before = async () => {} }) {
    const next = await serve(hang);
    let outcome: Promise<unknown>;
    const url = await scoped((response) => {
      response.on('close', () => setTimeout(() => [...next.unfinished].map(ok), 50));
      outcome = before().then(async () => (await send(next.url, { method })).text());
    });
    const { socket } = connectTo(url);
    socket.write(`${incoming} / HTTP/1.1\r\nhost: test\r\n\r\n`);
    await waitFor('the request', () => next.received.length);
    socket.destroy();
    return outcome;
  }
  const relaying = { sendTimeout: true, fallback: (_, { reason }) => new Response(reason) };

  test('is passed on by sendTimeout, from a read to a read, and is no evidence', async () => {
    const outer = createRetrier({ breaker: { minimumCalls: 1 } });
    const fetch = createFetch({ sendTimeout: true });
    const send = (...args) => outer.run(() => fetch(...args), { fallback: relaying.fallback });
    expect(await outcomeOf(createFetch(relaying), {})).toBe('stopped');
    expect(await outcomeOf(send, {})).toMatch(/stopped|nested/);
    expect(await outer.run(() => 'closed')).toBe('closed');
  });

  test.each([
    ['without sendTimeout', { sendTimeout: false }, {}],
    ['for a caller that writes', {}, { incoming: 'POST' }],
    ['that is a POST', {}, { method: 'POST' }],
    ['that is a PUT', {}, { method: 'PUT' }],
    [
      'after a write',
      {},
      { before: () => createFetch({ fetch: async () => new Response() })('/', { method: 'POST' }) },
    ],
  ])('does not cut a request %s', async (_, options, scene) => {
    expect(await outcomeOf(createFetch({ ...relaying, ...options }), scene)).toBe('done');
  });

  test('leaves no timer behind, though the handler never answers', async () => {
    let [timers, call] = [0, undefined];
    const schedule = () => {
      timers++;
      return () => timers--;
    };
    const clock = { now: () => 0, schedule };
    const begin = () => {
      call = keepRetrying();
      return call;
    };
    const connection = connectTo(await scoped(begin, { timeout: 60_000, clock }));
    connection.get('/', 'request-timeout-ms: 50000');
    await waitFor('both deadlines', () => timers === 2);
    connection.socket.destroy();
    await call;
    expect(timers).toBe(0);
  });
});

test('pipelined requests have a deadline and an answer each', async () => {
  const url = await scoped(async (response, { url }) => {
    const outcome = await (url === '/spent' ? exhaust().catch(() => 'spent') : outlast(30));
    response.writeHead(500).end(`[${outcome}]`);
  });
  const connection = connectTo(url);
  connection.get('/', 'request-timeout-ms: 0');
  connection.get('/');
  connection.get('/spent');
  connection.get('/');
  await waitFor('the answers', () => connection.received.split(']').length === 5);
  expect(connection.received.match(/x-should-retry|\[\w+\]/g).join(' ')).toBe(
    '[timeout] [done] x-should-retry [spent] [done]',
  );
});

test('a request does not belong to the scope that its server was started in', async () => {
  await withScope({ timeout: 0 }, async () => {
    const url = await scoped(async (response) => response.end(await outlast(0)));
    expect(await (await fetch(url)).text()).toBe('done');
  });
});

test.each([
  [30, undefined],
  [undefined, 30],
])("the stricter of the app's timeout, %s, and a route's, %s, wins", async (outer, inner) => {
  const route = requestScope({ timeout: inner });
  const url = await scoped(
    (response, request) =>
      route(request, response, () =>
        request.resume().on('end', async () => response.end(await keepRetrying())),
      ),
    { timeout: outer },
  );
  expect(await (await fetch(url, { method: 'POST', body: 'order' })).text()).toBe('timeout');
});

test('what a finished request leaves running does not keep it in memory', async () => {
  let [kept, timer] = [];
  onTestFinished(() => clearTimeout(timer));
  const idle = () => {};
  const url = await scoped((response, request) => {
    kept = [new WeakRef(request), new WeakRef(response)];
    timer = setTimeout(idle, 60_000);
    response.end();
  });
  connectTo(url).get('/', 'connection: close\r\nrequest-timeout-ms: 5000');
  await waitFor('the request', () => kept);
  await waitFor(
    'its collection',
    () => {
      gc();
      return kept.every((each) => !each.deref());
    },
    10_000,
  );
});

test('over HTTP/2, a cancelled stream stops its own retries only', async () => {
  const calls = {};
  const handle = async (response, { url }) => {
    calls[url] = url === '/cancelled' ? keepRetrying() : calls['/cancelled'].then(() => exhaust());
    await calls[url].catch(() => {});
    response.statusCode = 503;
    response.end();
  };
  const session = http2.connect(await scoped(handle, {}, http2.createServer));
  onTestFinished(() => session.destroy());
  const [cancelled, other] = ['/cancelled', '/other'].map((path) =>
    session.request({ ':path': path }),
  );
  await waitFor('both requests', () => !!calls['/other']);
  cancelled.close(http2.constants.NGHTTP2_CANCEL);
  const [headers] = await once(other, 'response');
  expect(await calls['/cancelled']).toBe('stopped');
  expect(headers['x-should-retry']).toBe('false');
});
