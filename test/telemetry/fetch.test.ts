import { createFetch } from 'dasi/http';
import { expect, test } from 'vitest';
import { answer, serve } from '../providers/support.ts';
import { waitFor } from '../support/process.ts';
import { startSdk } from './support.ts';

test('a fetch reports under the origin, and nothing of the path, query or headers', async () => {
  const { observer, read, collect, eventsOf } = startSdk();
  const { url } = await serve(answer(503, 'hunter2'));
  const fetch = createFetch({ observer, baseDelay: 1, maxAttempts: 3, breaker: true });
  const init = { headers: { authorization: 'hunter2' } };
  const events = await eventsOf(() => fetch(`${url}/hunter2?token=hunter2`, init));

  expect(events).toMatchObject([
    { name: 'dasi.retry', 'dasi.name': url, 'error.type': '503' },
    { name: 'dasi.retry' },
    { name: 'dasi.give_up', 'dasi.reason': 'exhausted' },
  ]);
  expect(await read('dasi.retries')).toEqual({ [url]: 2 });
  expect(await read('dasi.give_ups')).toEqual({ [`${url} exhausted`]: 1 });
  expect(await read('dasi.queued')).toEqual({ [url]: 0 });
  expect(await read('dasi.breakers')).toMatchObject({ [`${url} closed`]: 1 });
  expect(JSON.stringify([events, await collect()])).not.toContain('hunter2');
});

test("a fetch's name replaces its origins", async () => {
  const { observer, read } = startSdk();
  const fetch = createFetch({ observer, name: 'webhooks', baseDelay: 1, breaker: true });
  for (let hosts = 0; hosts < 2; hosts++) await fetch((await serve(answer(503), answer(200))).url);
  expect(await read('dasi.retries')).toEqual({ webhooks: 2 });
  expect(await read('dasi.breakers')).toMatchObject({ 'webhooks closed': 2 });
});

test('origins that come and go neither add labels nor stay in memory', async () => {
  const { observer, read } = startSdk();
  const fetch = createFetch({ observer, breaker: true, fetch: async () => new Response() });
  const breakers = async () => Object.values(await read('dasi.breakers')).reduce((a, b) => a + b);
  for (let host = 0; host < 5000; host++) await fetch(`https://host-${host}.invalid`);
  expect(Object.keys(await read('dasi.queued'))).toHaveLength(101);
  await waitFor('the origins that the fetch has dropped to be collected', async () => {
    gc();
    return (await breakers()) <= 2000;
  });
  expect(await breakers()).toBeGreaterThan(0);
  // Used once more, or the whole fetch would be collected and the test would prove nothing.
  expect((await fetch('https://host-0.invalid')).ok).toBe(true);
});
