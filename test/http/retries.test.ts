import { inspect } from 'node:util';
import { CircuitOpenError, NotReadyError, retryInfo } from 'dasi';
import { createFetch, ResponseError } from 'dasi/http';
import { describe, expect, test, vi } from 'vitest';
import { waitFor } from '../support/process.ts';
import { answer, cutBody, drop, failureOf, hang, manualClock, ok, quick, serve } from './server.ts';

test.each(['GET', 'HEAD', 'OPTIONS', 'PUT', 'delete'])('%s is retried', async (method) => {
  const clock = manualClock(9999);
  const statuses = [408, 425, 429, 500, 502, 503, 504];
  const server = await serve(drop, clock.expire, ...statuses.map((status) => answer(status)), ok);
  const fetch = createFetch({ ...quick, factor: 1, maxAttempts: 10, clock, attemptTimeout: 9999 });
  const response = await fetch(server.url, { method });
  expect([response.status, server.received.length]).toEqual([200, 10]);
  expect(retryInfo(response)).toBeUndefined();
});

test.each([
  [400, {}, undefined],
  [403, {}, undefined],
  [404, { 'retry-after': '1' }, undefined],
  [409, {}, undefined],
  [200, { 'x-should-retry': 'true' }, undefined],
  [501, {}, 'permanent'],
  [505, {}, 'permanent'],
  [503, { 'x-should-retry': 'false' }, 'nested'],
  [429, { 'stripe-should-retry': 'false' }, 'permanent'],
])('%i with %o is not retried', async (status, headers, reason) => {
  const server = await serve(answer(status, headers), ok);
  const response = await createFetch(quick)(server.url);
  expect([await response.text(), retryInfo(response)?.reason]).toEqual([
    `status ${status}`,
    reason,
  ]);
});

test('when attempts run out it gives the last response, whole and unread', async () => {
  const server = await serve(answer(500), answer(502), answer(503, {}, 'x'.repeat(1e6)));
  const [onRetry, onGiveUp] = [vi.fn(), vi.fn()];
  const response = await createFetch({ ...quick, maxAttempts: 3, onRetry, onGiveUp })(server.url);
  expect([response.status, response.bodyUsed]).toEqual([503, false]);
  expect(await response.text()).toHaveLength(1e6);
  expect(retryInfo(response)).toMatchObject({
    reason: 'exhausted',
    attempts: 3,
    errors: [{ status: 500 }, { status: 502 }, { status: 503 }],
  });
  expect(onRetry).toHaveBeenCalledTimes(2);
  const [[{ error, name }]] = onGiveUp.mock.calls;
  expect(error).toBeInstanceOf(ResponseError);
  expect(error.response).toBe(response);
  expect(name).toBe(server.url);
});

test('options of a request override those of createFetch, for that request only', async () => {
  const server = await serve(answer(503));
  const fetch = createFetch({ ...quick, maxAttempts: 2 });
  const attempts = async (retry) => retryInfo(await fetch(server.url, { retry })).attempts;
  expect([await attempts(false), await attempts({ maxAttempts: 3 }), await attempts()]).toEqual([
    1, 3, 2,
  ]);
});

test('shouldRetry and onRetry can read a failed response', async () => {
  const server = await serve(answer(503), answer(502), ok);
  const texts = [];
  const read = async ({ response }) => void texts.push(await response.text());
  await createFetch({
    ...quick,
    shouldRetry: (error) => (error.status === 503 ? read(error) : undefined),
    onRetry: ({ error }) => error.status === 502 && read(error),
  })(server.url);
  expect(texts).toEqual(['status 503', 'status 502']);
});

describe('shouldRetry', () => {
  const shouldRetry = ({ status }) => (status === 404 || status === 423 ? true : undefined);

  test.each(['GET', 'POST'])('can have a %s retried after any 4xx', async (method) => {
    const server = await serve(answer(404), answer(423), answer(400), ok);
    const response = await createFetch({ ...quick, shouldRetry })(server.url, { method });
    expect(await response.text()).toBe('status 400');
    expect(retryInfo(response)).toMatchObject({ reason: 'permanent', attempts: 3 });
  });

  test('leaves a 4xx to until', async () => {
    const server = await serve(answer(400), ok);
    const fetch = createFetch({ ...quick, shouldRetry, until: ({ ok }) => ok });
    expect((await fetch(server.url)).status).toBe(200);
  });
});

describe('shouldRetryResponse', () => {
  test('overrides the status rules, and can read a clone', async () => {
    const server = await serve(
      answer(200, {}, 'busy'),
      cutBody,
      answer(404),
      answer(500),
      answer(503),
    );
    const delays = [];
    const response = await createFetch({
      ...quick,
      onRetry: ({ delay }) => delays.push(delay),
      async shouldRetryResponse(response) {
        if ((await response.clone().text()) === 'busy') return true;
        return { 404: { after: 30 }, 503: false }[response.status];
      },
    })(server.url);
    expect(await response.text()).toBe('status 503');
    expect(delays).toHaveLength(4);
    expect(delays[2]).toBeGreaterThanOrEqual(30);
  });

  test('ends the call if it throws', async () => {
    const server = await serve((response) => response.write('endless'));
    const bug = new Error('A bug');
    const call = createFetch({ shouldRetryResponse: () => Promise.reject(bug) })(server.url);
    await expect(call).rejects.toBe(bug);
    await waitFor('the socket to close', () => !server.unfinished.size);
    expect(server.received).toHaveLength(1);
  });
});

test('until polls, and running out leaves the last response readable', async () => {
  const server = await serve(answer(202), answer(202), answer(202), ok);
  const fetch = createFetch({ ...quick, maxAttempts: 2, until: ({ status }) => status === 200 });
  const error = await failureOf(fetch(server.url));
  expect(error).toBeInstanceOf(NotReadyError);
  expect(await error.value.text()).toBe('status 202');
  expect(await (await fetch(server.url)).text()).toBe('done');
});

test.each([
  ['a value', () => new Response('cached'), 'cached'],
  ['the response', ({ response }) => response, 'status 503'],
  ['its body', ({ response }) => new Response(response.body), 'status 503'],
])('fallback can give %s', async (_, fallback, text) => {
  const server = await serve(answer(503));
  expect(await (await createFetch({ ...quick, fallback })(server.url)).text()).toBe(text);
});

describe('traffic state', () => {
  const fragile = { maxAttempts: 1, breaker: { minimumCalls: 2 } };

  test('is kept for each origin, or each key', async () => {
    const [down, up] = [await serve(answer(503)), await serve(ok)];
    const byOrigin = createFetch(fragile);
    const byPath = createFetch({ ...fragile, key: (url) => url.pathname });
    for (const fetch of [byOrigin, byOrigin, byPath, byPath]) await fetch(`${down.url}/a`);
    await expect(byOrigin(`${down.url}/b`)).rejects.toThrow(CircuitOpenError);
    expect((await byOrigin(`${up.url}/a`)).ok).toBe(true);
    await expect(byPath(`${up.url}/a`)).rejects.toThrow(CircuitOpenError);
    expect((await byPath(`${down.url}/b`)).status).toBe(503);
  });

  test('limits concurrency', async () => {
    const server = await serve(hang, hang, ok);
    const send = vi.fn(fetch);
    const limited = createFetch({ concurrency: 2, fetch: send });
    const calls = Array.from({ length: 5 }, () =>
      limited(new Request(server.url, { method: 'POST', body: 'a' })),
    );
    await waitFor('two requests', () => server.received.length === 2);
    expect(send).toHaveBeenCalledTimes(2);
    for (const response of server.unfinished) ok(response);
    await Promise.all(calls);
    expect(server.bodies()).toEqual(['a', 'a', 'a', 'a', 'a']);
  });
});

test('a secret in the URL is in no name, event or error that dasi makes', async () => {
  const clock = manualClock(9999);
  const server = await serve(answer(503), clock.expire, answer(503));
  const seen = [];
  const note = (value) => void seen.push(value);
  const options = {
    ...quick,
    ...{ clock, attemptTimeout: 9999, breaker: { minimumCalls: 3 }, onRetry: note, onGiveUp: note },
    key: (url) => url.href,
    observer: { onTraffic: ({ name }) => note(name), onRetry: note },
    // Node's own fetch refuses a URL with a password.
    fetch: (url, init) => fetch(url.replace('user:secret@', ''), init),
  };
  const url = `http://user:secret@127.0.0.1:${server.port}/secret?token=secret`;
  const error = await failureOf(createFetch(options)(url));
  expect(error).toBeInstanceOf(CircuitOpenError);
  const everything = [seen, error, retryInfo(error)];
  const printed = inspect(everything, { depth: null }) + JSON.stringify(everything);
  expect(printed).toContain('The server answered 503');
  expect(printed).not.toContain('secret');
});

test('bad options are refused by name, before anything is sent', async () => {
  expect(() => createFetch({ retries: 3 })).toThrow('use maxAttempts');
  expect(() => createFetch({ key: 'host' })).toThrow('key must be a function');
  expect(() => createFetch({ buffer: true })).toThrow('unknown option buffer');
  const send = vi.fn();
  const attempt = (retry) => createFetch({ fetch: send })('http://127.0.0.1/', { retry });
  await expect(attempt(3)).rejects.toThrow('retry must be an object or false');
  await expect(attempt({ concurrency: 2 })).rejects.toThrow('concurrency');
  await expect(attempt({ body: 'text' })).rejects.toThrow('body must be a function');
  const badSignal = createFetch({ fetch: send })('http://127.0.0.1/', { signal: {} });
  await expect(badSignal).rejects.toThrow(TypeError);
  expect(send).not.toHaveBeenCalled();
});
