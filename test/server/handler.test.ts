import { setTimeout as sleep } from 'node:timers/promises';
import { withRequestScope } from 'dasi/server';
import { describe, expect, test } from 'vitest';
import { answer, serve } from '../http/server.ts';
import { exhaust, keepRetrying, outlast } from './support.ts';

const request = (init) => new Request('http://127.0.0.1/', init);
const EVENTS = { headers: { 'content-type': 'text/event-stream' } };
const encode = (text) => new TextEncoder().encode(text);

test('refuses what is not a handler, or not a Request', async () => {
  expect(() => withRequestScope({ timeout: 5 })).toThrow('the handler must be a function');
  expect(() => withRequestScope(() => {}, { timeout: -1 })).toThrow('timeout must be');
  await expect(withRequestScope(() => {})({ headers: {} })).rejects.toThrow('use requestScope');
});

test('passes on `this`, every argument, and a whole response as it is', async () => {
  const response = Response.json({});
  const server = {
    fetch: withRequestScope(function (_, env, context) {
      expect([this, env, context]).toEqual([server, 'env', 'context']);
      return response;
    }),
  };
  expect(await server.fetch(request(), 'env', 'context')).toBe(response);
  expect(await withRequestScope(() => undefined)(request())).toBe(undefined);
});

test('a handler that throws ends its scope, and its error is not touched', async () => {
  const error = new Error('bug');
  let work: Promise<unknown>;
  const handle = () => {
    work = outlast(90);
    throw error;
  };
  await expect(withRequestScope(handle, { timeout: 20 })(request())).rejects.toBe(error);
  expect(await work).toBe('done');
});

test("adds its advice to another server's response, unless that has its own", async () => {
  const { url } = await serve(answer(502), answer(502, { 'x-should-retry': 'true' }));
  const proxy = withRequestScope(() => exhaust().catch(() => fetch(url)));
  const [first, second] = [await proxy(request()), await proxy(request())];
  expect([first.status, await first.text()]).toEqual([502, 'status 502']);
  expect([first, second].map(({ headers }) => headers.get('x-should-retry'))).toEqual([
    'false',
    'true',
  ]);
});

test.each([
  ['text', () => new Response('accepted')],
  ['bytes', () => new Response(encode('accepted'))],
  ['nothing', () => new Response(null, { status: 204 })],
])('work is left alone after an answer of %s that nobody reads', async (_, respond) => {
  let work: Promise<unknown>;
  const handle = () => {
    work = outlast(600);
    return respond();
  };
  await withRequestScope(handle, { timeout: 300 })(request());
  expect(await work).toBe('done');
});

describe('a streamed response', () => {
  /** A handler whose body is what each of `steps` gives, one at each read. */
  function streaming(steps, options) {
    const pull = async (controller) =>
      steps.length ? controller.enqueue(encode(`${await steps.shift()()} `)) : controller.close();
    const handle = () => new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), EVENTS);
    return withRequestScope(handle, options);
  }

  test("is bound by `timeout`, and not by the caller's deadline", async () => {
    const handle = streaming([() => outlast(30), keepRetrying], { timeout: 1000 });
    const response = await handle(request({ headers: { 'request-timeout-ms': '1' } }));
    expect(await response.text()).toBe('done timeout ');
  });

  test('stops its retries when it is cancelled', async () => {
    let call: Promise<unknown>;
    const begin = () => {
      call = keepRetrying();
      return call;
    };
    const response = await streaming([begin])(request());
    await sleep(10);
    await response.body.cancel();
    expect(await call).toBe('stopped');
  });

  test.each([
    ['ends', () => 'last'],
    ['fails', () => Promise.reject(new Error('broken'))],
  ])('leaves work alone once it %s', async (how, last) => {
    let work: Promise<unknown>;
    const begin = () => {
      work = outlast(600);
    };
    const response = await streaming([begin, last], { timeout: 300 })(request());
    expect(await response.text().catch(({ message }) => message)).toMatch(
      how === 'ends' ? 'last' : 'broken',
    );
    expect(await work).toBe('done');
  });
});
