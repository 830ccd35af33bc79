// Three services, each a process of its own, in front of a leaf that the test controls.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { answer, hang, ok, serve } from '../http/server.ts';
import { bundle } from '../support/bundle.ts';
import { startDaemon, waitFor } from '../support/process.ts';

const SERVICE = await bundle(new URL('service.ts', import.meta.url));

async function startService(settings) {
  const daemon = startDaemon(process.execPath, [SERVICE, JSON.stringify(settings)]);
  onTestFinished(() => daemon.kill());
  const [, port] = await waitFor('the service', () => /port (\d+)/.exec(daemon.output()));
  const url = `http://127.0.0.1:${port}`;
  return { ...daemon, url, stats: async () => (await fetch(`${url}/stats`)).json() };
}

/** Gives the services from the edge inward. */
async function startChain(leaf, options, { edge, innermost } = {}) {
  const third = await startService({ next: leaf.url, options, ...innermost });
  const second = await startService({ next: third.url, options });
  return [await startService({ next: second.url, options, ...edge }), second, third];
}

const statsOf = (chain) => Promise.all(chain.map((service) => service.stats()));
const retriesOf = async (chain) => (await statsOf(chain)).map(({ retries }) => retries);
const settled = (chain) =>
  waitFor('the handlers', async () => (await statsOf(chain)).every(({ active }) => !active));
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, at) => make(at)));
const textOf = async (...args) => (await fetch(...args)).text();

test('a dead leaf gets the requests of one layer', async () => {
  const leaf = await serve(answer(503));
  const chain = await startChain(leaf, { maxAttempts: 3, baseDelay: 10, pacing: false });
  const responses = await times(10, () => fetch(chain[0].url));
  expect(responses.map(({ headers }) => headers.get('x-should-retry'))).toEqual(
    Array(10).fill('false'),
  );
  expect(leaf.received.length).toBe(30);
  expect(await retriesOf(chain)).toEqual([0, 0, 20]);
});

test('the same with pacing, as by default', async () => {
  const leaf = await serve(answer(503));
  const chain = await startChain(leaf, { maxAttempts: 3 }, { edge: { timeout: 3000 } });
  await times(30, () => textOf(chain[0].url));
  expect(leaf.received.length).toBeLessThanOrEqual(90);
});

test("a flaky leaf's calls all succeed", async () => {
  const seen = {};
  const leaf = await serve((response, request) => {
    seen[request.path] = (seen[request.path] ?? 0) + 1;
    // A third of the calls fail once, and a third twice.
    (seen[request.path] > request.path.slice(1) % 3 ? ok : answer(503))(response);
  });
  const chain = await startChain(leaf, {});
  expect(await times(60, (at) => textOf(`${chain[0].url}/${at}`))).toEqual(Array(60).fill('done'));
  expect(leaf.received.length).toBe(120);
});

test('after the client hangs up, no retry begins anywhere', async () => {
  const leaf = await serve(
    answer(503),
    answer(503),
    answer(503, { 'retry-after': 3 }),
    answer(503),
  );
  const chain = await startChain(leaf, { maxAttempts: 50, baseDelay: 10, pacing: false });
  const client = new AbortController();
  const call = fetch(chain[0].url, { signal: client.signal }).catch(() => {});
  await waitFor('two retries', () => leaf.received.length === 3);
  client.abort();
  await call;
  await settled(chain);
  expect(leaf.received.length).toBe(3);
  expect(await retriesOf(chain)).toEqual([0, 0, 2]);
});

test('after the client hangs up, a write under way is not cut, even by the deadline', async () => {
  const leaf = await serve(hang);
  const chain = await startChain(leaf, {}, { edge: { timeout: 500 } });
  const client = new AbortController();
  const call = fetch(chain[0].url, { method: 'POST', signal: client.signal }).catch(() => {});
  await waitFor('the write', () => leaf.received.length);
  client.abort();
  await call;
  await sleep(1000);
  expect(leaf.unfinished.size).toBe(1);
  for (const response of leaf.unfinished) ok(response);
  await settled(chain);
  expect((await statsOf(chain)).map(({ gaveUp }) => gaveUp)).toEqual([0, 0, 0]);
  expect(leaf.received.length).toBe(1);
});

test.each([
  ['hangs', hang],
  ['fails', answer(503)],
])('with 2 s at the edge and a leaf that %s, the innermost fallback answers', async (_, reply) => {
  const leaf = await serve(ok, reply);
  const chain = await startChain(
    leaf,
    { maxAttempts: 100 },
    { edge: { timeout: 2000, fallback: 'edge' }, innermost: { fallback: 'innermost' } },
  );
  // The first request loads each process's HTTP client.
  await textOf(chain[0].url);
  expect(await times(5, () => textOf(chain[0].url))).toEqual(Array(5).fill('innermost'));
});

test('callers with tiny deadlines neither open a breaker nor slow others, at any hop', async () => {
  // Only their requests are slower than their deadlines.
  const leaf = await serve((response, { path }) => path === '/patient' && ok(response));
  const chain = await startChain(leaf, { breaker: { minimumCalls: 5 } });
  const { url } = chain[0];
  await textOf(`${url}/patient`);
  for (const time of [0, 1, 5, 20, 50, 100, 200, 400])
    await times(15, () => textOf(url, { headers: { 'request-timeout-ms': time } }));
  await settled(chain);
  const before = await retriesOf(chain);
  expect(await times(15, () => textOf(`${url}/patient`))).toEqual(Array(15).fill('done'));
  expect(await retriesOf(chain)).toEqual(before);
  expect((await statsOf(chain)).map(({ queued }) => queued)).toEqual([0, 0, 0]);
});

test('a server with calls waiting closes within a second of stopRetrying', async () => {
  const leaf = await serve(answer(503, { 'retry-after': 50 }));
  const service = await startService({ next: leaf.url, timeout: 600_000 });
  const responses = times(20, () => fetch(service.url));
  await waitFor('the calls to wait', async () => {
    const { active, inFlight } = await service.stats();
    return active === 20 && !inFlight;
  });
  service.child.kill('SIGTERM');
  // It exits by itself, which shows that no timer is left.
  expect(await once(service.child, 'close')).toEqual([0, null]);
  expect(Number(/closed in (\d+)/.exec(service.output())[1])).toBeLessThan(1000);
  // Another replica may do better.
  for (const { ok, headers } of await responses)
    expect([ok, headers.get('x-should-retry')]).toEqual([false, null]);
});
