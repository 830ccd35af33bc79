// When nothing fails, it cannot be told from fetch. Each case runs through both.
import { createHash } from 'node:crypto';
import { createFetch } from 'dasi/http';
import { Agent } from 'undici';
import { describe, expect, test, vi } from 'vitest';
import { waitFor } from '../support/process.ts';
import {
  answer,
  collectGarbage,
  failureOf,
  hang,
  manualClock,
  ok,
  serve,
  streamOf,
} from './server.ts';

const headers = {
  Authorization: 'Bearer secret',
  'Proxy-Authorization': 'Basic secret',
  Cookie: 'session=secret',
  'Content-Language': 'en',
  Tenant: 'a',
};

/** Everything that the caller and the servers can see of one call. */
async function observe(send, servers, input) {
  const outcome = await send(...input).then(
    async (response) => {
      const { status, statusText, url, redirected, type, ok, bodyUsed } = response;
      const clone = response.clone();
      return {
        ...{ status, statusText, url, redirected, type, ok, bodyUsed },
        isResponse: response instanceof Response,
        keys: Object.keys(response),
        clone: [clone.url, clone.redirected],
        text: await response.text(),
      };
    },
    (error) => ({ name: error.name, message: error.message }),
  );
  const received = servers.map((server) =>
    server.received.splice(0).map((request) => ({ ...request, body: request.body.toString() })),
  );
  return { outcome, received, inputUsed: input[0].bodyUsed };
}

async function expectSame(servers, makeInput) {
  const expected = await observe(fetch, servers, makeInput());
  expect(await observe(createFetch(), servers, makeInput())).toEqual(expected);
  return expected;
}

describe.each([301, 302, 303, 307, 308])('a %i redirect', (status) => {
  test.each(['GET', 'POST', 'post', 'PATCH', 'PUT'])('of a %s', async (method) => {
    const other = await serve(ok);
    const server = await serve((response, { path }) => {
      const location = { '/same': 'next?a=1#b', '/cross': `${other.url}/next`, '/twice': '/cross' }[
        path
      ];
      (location ? answer(status, { location }) : ok)(response);
    });
    const init = { method, headers, body: method === 'GET' ? null : 'order', cache: 'no-store' };
    for (const path of ['/same', '/cross', '/twice']) {
      const url = server.url + path;
      await expectSame([server, other], () => [new Request(url, init)]);
      const { outcome, received } = await expectSame([server, other], () => [url, init]);
      expect(outcome.redirected).toBe(true);
      expect(JSON.stringify(received[1])).not.toContain('secret');
    }
  });
});

test.each([
  ['no location', {}],
  ['an invalid location', { location: 'http://' }],
  ['a data: location', { location: 'data:,text' }],
  ['a location in raw UTF-8', { location: Buffer.from('/다시').toString('latin1') }],
  ['a loop', { location: '/start' }],
])('a POST redirected with %s', async (_, redirect) => {
  const server = await serve((response, { path }) =>
    (path === '/start' ? answer(303, redirect, Buffer.from('moved')) : ok)(response),
  );
  const input = [`${server.url}/start`, { method: 'POST', body: 'order' }];
  const { outcome } = await observe(fetch, [server], input);
  expect((await observe(createFetch(), [server], input)).outcome).toEqual(outcome);
});

test.each(['manual', 'error'])('redirect: %s', async (redirect) => {
  const server = await serve(answer(303, { location: '/next' }));
  for (const method of ['GET', 'POST']) {
    await expectSame([server], () => [server.url, { method, redirect }]);
    await expectSame([server], () => [new Request(server.url, { method, redirect })]);
  }
});

test('a POST with integrity, or too long to keep, is still redirected', async () => {
  const server = await serve((response, { path }) =>
    (path === '/' ? answer(307, { location: '/next' }) : ok)(response),
  );
  const integrity = `sha256-${createHash('sha256').update('done').digest('base64')}`;
  for (const init of [{ integrity }, { body: 'x'.repeat(5_000_000) }]) {
    const request = () => [new Request(server.url, { method: 'POST', ...init })];
    expect((await expectSame([server], request)).outcome.text).toBe('done');
  }
});

const post = { method: 'POST', headers, body: 'order' };

test.each([
  ['a string', (url) => [url]],
  ['a URL', (url) => [new URL('/a?b#c', url)]],
  ['a null init', (url) => [url, null]],
  ['a HEAD', (url) => [url, { method: 'HEAD' }]],
  ['a Request', (url) => [new Request(url, { ...post, referrer: `${url}/from` })]],
  ['a Request with no body', (url) => [new Request(url, { method: 'DELETE' })]],
  ['a Request with an empty body', (url) => [new Request(url, { ...post, body: '' })]],
  [
    'a Request and an init',
    (url) => [new Request(url, post), { method: 'PUT', headers: { a: 'b' } }],
  ],
  ['a Request and another body', (url) => [new Request(url, post), { body: 'other' }]],
  ['a Request as the init', (url) => [url, new Request('http://127.0.0.1/', post)]],
  ['an init that inherits', (url) => [url, Object.create(post)]],
  [
    'repeated headers',
    (url) => [
      url,
      {
        headers: [
          ['a', '1'],
          ['A', '2'],
        ],
      },
    ],
  ],
  [
    'a view of part of a buffer',
    (url) => [url, { ...post, body: Buffer.from('abcdef').subarray(2, 4) }],
  ],
  ['a stream', (url) => [url, { ...post, body: streamOf('a', 'b'), duplex: 'half' }]],
  ['a stream without duplex', (url) => [url, { ...post, body: streamOf('a') }]],
  [
    'a signal of null',
    (url) => [new Request(url, { signal: AbortSignal.abort() }), { signal: null }],
  ],
  ['an aborted Request', (url) => [new Request(url, { signal: AbortSignal.abort() })]],
  ['a GET with a body', (url) => [url, { body: 'a' }]],
  ['an invalid URL', () => ['not a url']],
  ['a data: URL', () => ['data:,text']],
])('%s', async (_, input) => {
  const server = await serve(ok);
  await expectSame([server], () => input(server.url));
});

describe('with a signal that has already aborted', () => {
  const signal = AbortSignal.abort();

  test.each([
    ['a GET with a body', (url) => [url, { signal, body: 'a' }]],
    ['a bad method', (url) => [url, { signal, method: 'TRACE' }]],
    ['an invalid URL', () => ['not a url', { signal }]],
    ['a Request with a body', (url) => [new Request(url, { ...post, signal })]],
  ])('%s', async (_, input) => {
    const server = await serve(ok);
    await expectSame([server], () => input(server.url));
  });

  test('a streamed body is cancelled, and the promise rejected, at once', async () => {
    const { url } = await serve(ok);
    const seen = [];
    const body = new ReadableStream({ cancel: (reason) => void seen.push(reason) });
    createFetch()(url, { ...post, body, duplex: 'half', signal }).catch((error) =>
      seen.push(error),
    );
    expect(seen).toEqual([signal.reason]);
    await undefined;
    expect(seen).toEqual([signal.reason, signal.reason]);
  });
});

test('an abort just after the call cancels a streamed body', async () => {
  const { url } = await serve(ok);
  const [cancel, controller] = [vi.fn(), new AbortController()];
  const init = { method: 'PUT', body: new ReadableStream({ cancel }), duplex: 'half' };
  const pending = createFetch()(url, { ...init, signal: controller.signal });
  controller.abort();
  await failureOf(pending);
  expect(cancel).toHaveBeenCalledWith(controller.signal.reason);
});

test.each(['data:,text', 'ftp://127.0.0.1/', 'http://[', 'http://user:secret@127.0.0.1/', '/'])(
  'a redirect to %s fails without a retry',
  async (location) => {
    const server = await serve(answer(302, { location }));
    const { outcome } = await expectSame([server], () => [server.url]);
    expect(outcome.name).toBe('TypeError');
  },
);

test.each([204, 304, 400, 404, 501])('a %i', async (status) => {
  const server = await serve(answer(status));
  await expectSame([server], () => [server.url]);
});

test('the dispatcher carries every hop', async () => {
  const server = await serve((response, { path }) =>
    (path === '/' ? answer(303, { location: '/next' }) : ok)(response),
  );
  const dispatcher = new Agent();
  const dispatch = vi.spyOn(dispatcher, 'dispatch');
  await createFetch()(server.url, { ...post, dispatcher });
  expect(dispatch.mock.calls.map(([{ path }]) => path)).toEqual(['/', '/next']);

  // From Node 24 on, nothing can read a Request's own dispatcher.
  const request = new Request(server.url, { ...post, dispatcher });
  const isReadable = Object.getOwnPropertySymbols(request).length > 0;
  await createFetch()(request);
  expect(dispatch).toHaveBeenCalledTimes(isReadable ? 4 : 3);
});

test('a response streams', async () => {
  const server = await serve((response) => response.write('first'));
  const reader = (await createFetch()(server.url)).body.getReader();
  expect(Buffer.from((await reader.read()).value).toString()).toBe('first');
  await reader.cancel();
  await waitFor('the socket to close', () => !server.unfinished.size);
});

describe.each([
  ['init', (url, signal) => createFetch()(url, { signal })],
  ['a Request', (url, signal) => createFetch()(new Request(url, { signal }))],
  ['retry', (url, signal) => createFetch()(url, { retry: { signal } })],
  ['createFetch', (url, signal) => createFetch({ signal })(new Request(url))],
])('a signal given to %s', (_, send) => {
  test('ends a request with its reason', async () => {
    const controller = new AbortController();
    const server = await serve(() => controller.abort('stop'));
    await expect(send(server.url, controller.signal)).rejects.toBe('stop');
    expect(server.received).toHaveLength(1);
  });

  test('ends a wait', async () => {
    const controller = new AbortController();
    const server = await serve(answer(503, { 'retry-after': '50' }));
    const failure = failureOf(send(server.url, controller.signal));
    await waitFor('an answer', () => server.received.length && !server.unfinished.size);
    controller.abort();
    expect(await failure).toBe(controller.signal.reason);
  });

  test('ends a download of which only the reader is still held', async () => {
    const controller = new AbortController();
    const server = await serve((response) => response.write('first'));
    const reader = (await send(server.url, controller.signal)).body.getReader();
    await reader.read();
    await collectGarbage();
    controller.abort();
    await expect(reader.read()).rejects.toBe(controller.signal.reason);
  });
});

test("AbortSignal.timeout's error is not retried", async () => {
  const server = await serve(hang);
  const onRetry = vi.fn();
  const call = createFetch({ onRetry })(server.url, { signal: AbortSignal.timeout(30) });
  expect((await failureOf(call)).name).toBe('TimeoutError');
  expect(onRetry).not.toHaveBeenCalled();
});

test.each(['attemptTimeout', 'totalTimeout'])(
  "a download that outlasts %s is cut only by the caller's signal",
  async (name) => {
    const clock = manualClock(9999);
    const controller = new AbortController();
    const server = await serve((response) => response.flushHeaders());
    const fetch = createFetch({ clock, [name]: 9999 });
    const reader = (await fetch(server.url, { signal: controller.signal })).body.getReader();
    clock.expire();
    for (const response of server.unfinished) response.write('late');
    expect(Buffer.from((await reader.read()).value).toString()).toBe('late');
    controller.abort();
    await expect(reader.read()).rejects.toBe(controller.signal.reason);
  },
);

test('it finds a global fetch that is set later, and can be the global fetch', async ({
  onTestFinished,
}) => {
  onTestFinished(() => void vi.unstubAllGlobals());
  const server = await serve(answer(503), ok);
  const retrying = createFetch({ baseDelay: 1 });
  vi.stubGlobal('fetch', async () => new Response('mock'));
  expect(await (await retrying(server.url)).text()).toBe('mock');
  vi.stubGlobal('fetch', retrying);
  expect(await (await fetch(server.url)).text()).toBe('done');
});

test.for(['url', 'Request'])(
  'a wrapper that awaits and then passes on a %s can be the global fetch',
  async (form, { onTestFinished }) => {
    onTestFinished(() => void vi.unstubAllGlobals());
    const [tokens, server] = [await serve(answer(503), ok), await serve(answer(503), ok)];
    const retrying = createFetch({ baseDelay: 1 });
    let depth = 0;
    vi.stubGlobal('fetch', async (input, init) => {
      if (++depth > 100) throw new RangeError('It calls itself for ever');
      if (input === tokens.url) return retrying(input, init);
      // Its own request is another one, and is retried like any other.
      expect((await retrying(tokens.url)).status).toBe(200);
      return form === 'url' ? retrying(input, init) : retrying(new Request(input, init));
    });
    expect(await (await fetch(server.url)).text()).toBe('done');
    expect(server.received).toHaveLength(2);
  },
);

test('an init whose members are the getters of a class is read', async () => {
  const server = await serve(ok);
  class Order {
    get method() {
      return 'POST';
    }
    get body() {
      return 'order';
    }
  }
  await createFetch()(server.url, new Order());
  expect(server.received).toMatchObject([{ method: 'POST', body: Buffer.from('order') }]);
});

test("a Request's referrer is sent only where fetch would send it", async () => {
  const server = await serve(ok);
  const referrer = `${server.url}/from`;
  for (const send of [fetch, createFetch()]) {
    for (const init of [undefined, { method: 'PUT' }]) {
      await send(new Request(server.url, { referrer }), init);
    }
  }
  const sent = server.received.map(({ headers }) => headers.referer);
  expect(sent).toEqual([referrer, undefined, referrer, undefined]);
});

test("a POST with mode: 'same-origin' does not follow a redirect to another origin", async () => {
  const other = await serve(ok);
  const server = await serve(answer(307, { location: other.url }));
  for (const send of [fetch, createFetch()]) {
    const call = send(server.url, { method: 'POST', body: 'order', mode: 'same-origin' });
    await expect(call).rejects.toThrow('fetch failed');
  }
  expect(other.received).toEqual([]);
});

test("a POST obeys its redirect's Referrer-Policy", async () => {
  const headers = { location: '/next', 'referrer-policy': 'unsafe-url, origin, unknown' };
  const server = await serve(answer(307, headers), answer(200));
  const init = { method: 'POST', referrer: `${server.url}/private`, referrerPolicy: 'unsafe-url' };
  await createFetch()(server.url, init);
  expect(server.received.map(({ headers }) => headers.referer)).toEqual([
    init.referrer,
    `${server.url}/`,
  ]);
});
