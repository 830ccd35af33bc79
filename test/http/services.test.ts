// The caller's side of a chain of services.
import { createRetrier, decide, retry, retryInfo, withScope } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock } from 'dasi/testing';
import { describe, expect, test } from 'vitest';
import { answer, ok, quick, serve } from './server.ts';

describe('sendTimeout', () => {
  /** The header of the last request that `use` makes, while time stands still. */
  async function sent(options, use = (send) => send()) {
    const { url, received } = await serve(ok);
    const clock = createVirtualClock();
    const fetch = createFetch({ sendTimeout: true, clock, ...options });
    await use((init) => fetch(url, init), clock);
    return received.at(-1).headers['request-timeout-ms'];
  }
  const within = (timeout, use) => (send, clock) => withScope({ timeout, clock }, () => use(send));

  test('sends the nearest limit', async () => {
    const get = (send) => send();
    expect(await sent({ attemptTimeout: 300, totalTimeout: 500 })).toBe('300');
    expect(await sent({ attemptTimeout: 700, totalTimeout: 500.5 })).toBe('500');
    expect(await sent({ attemptTimeout: 700 }, within(200, get))).toBe('200');
    expect(
      await sent({}, (send, clock) => retry(() => send(), { attemptTimeout: 90, clock })),
    ).toBe('90');
  });

  test('sends nothing with no limit, or unless it is asked to', async () => {
    expect(await sent({})).toBe(undefined);
    expect(await sent({ sendTimeout: undefined, attemptTimeout: 300 })).toBe(undefined);
    const optOut = (send) => send({ retry: { sendTimeout: false } });
    expect(await sent({ attemptTimeout: 300 }, optOut)).toBe(undefined);
    expect(() => createFetch({ sendTimeout: 300 })).toThrow('sendTimeout must be a boolean');
  });

  test("leaves out a scope's deadline once a write has lifted it", async () => {
    const post = (send) => send({ method: 'POST' });
    const postThenGet = (send) => post(send).then(() => send());
    expect(await sent({}, within(200, post))).toBe(undefined);
    expect(await sent({ attemptTimeout: 700 }, within(200, postThenGet))).toBe('700');
  });

  test("sends less on each attempt, beside the request's own headers", async () => {
    const { url, received } = await serve(answer(503, { 'retry-after-ms': 50 }), ok);
    const request = new Request(url, { headers: { tenant: 'a', 'request-timeout-ms': '99999' } });
    await createFetch({ ...quick, sendTimeout: true, totalTimeout: 50_000 })(request);
    const [first, second] = received.map(({ headers }) => Number(headers['request-timeout-ms']));
    expect(first).toBeLessThanOrEqual(50_000);
    expect(second).toBeLessThanOrEqual(first - 45);
    expect(received.map(({ headers }) => headers.tenant)).toEqual(['a', 'a']);
  });

  test("a server that ran out of a scope's time is no evidence, here or further out", async () => {
    const { url, received } = await serve(answer(504, { 'request-timed-out': 'true' }));
    const options = { maxAttempts: 1, breaker: { minimumCalls: 2 } };
    const [fetch, outer] = [createFetch({ ...options, sendTimeout: true }), createRetrier(options)];
    const load = async () => Promise.reject(new Error(`${(await fetch(url)).status}`));
    for (let made = 0; made < 5; made++)
      await expect(withScope({ timeout: 50_000 }, () => outer.run(load))).rejects.toThrow('504');
    expect(received.length).toBe(5);

    // The call's own limit is what the dependency is expected to meet.
    const limited = () => fetch(url, { retry: { attemptTimeout: 50_000 } });
    await limited().then(limited);
    await expect(limited()).rejects.toThrow('breaker is open');
  });
});

describe('a 5xx with x-should-retry: false', () => {
  const spent = answer(503, { 'x-should-retry': 'false' });

  test("is 'nested', and so uses the fallback", async () => {
    const { url, received } = await serve(spent);
    const fetch = createFetch(quick);
    expect(retryInfo(await fetch(url))).toMatchObject({ reason: 'nested', attempts: 1 });
    const retry = { shouldRetry: () => true, fallback: (_, { reason }) => reason };
    expect(await fetch(url, { retry })).toBe('nested');
    expect(received.length).toBe(2);
  });

  test("is 'nested' when another client throws it", async () => {
    const error = { response: { status: 500, headers: { 'x-should-retry': 'false' } } };
    expect(decide(error, { attempt: 1 })).toEqual({ retry: false, reason: 'nested' });
    expect(await retry(() => Promise.reject(error), { fallback: (_, info) => info })).toMatchObject(
      {
        reason: 'nested',
        attempts: 1,
      },
    );
  });

  test('is a failing dependency', async () => {
    const { url } = await serve(spent);
    const fetch = createFetch({ ...quick, breaker: { minimumCalls: 2 } });
    await fetch(url).then(() => fetch(url));
    await expect(fetch(url)).rejects.toThrow('breaker is open');
  });

  test("leaves a POST 'unsafe', with no fallback", async () => {
    const { url, received } = await serve(spent);
    const fetch = createFetch({ ...quick, retryNested: true, fallback: () => 'fallback' });
    expect(retryInfo(await fetch(url, { method: 'POST' })).reason).toBe('unsafe');
    expect(received.length).toBe(1);
  });

  test.each([{ retryNested: true }, { shouldRetryResponse: ({ ok }) => !ok }])(
    'is retried with %o',
    async (options) => {
      const { url } = await serve(spent, ok);
      expect((await createFetch({ ...quick, ...options })(url)).status).toBe(200);
    },
  );

  test('is not a 4xx with it', async () => {
    const { url } = await serve(answer(429, { 'x-should-retry': 'false' }));
    expect(retryInfo(await createFetch(quick)(url)).reason).toBe('permanent');
  });
});
