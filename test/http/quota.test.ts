import { retry, retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { QuotaReader } from '../../src/classify/quota.ts';
import { Call } from '../../src/retry/call.ts';
import { answer, collectGarbage, ok, quick, serve } from './server.ts';

const date = 'Sun, 09 Mar 2031 02:00:00 GMT';
const epoch = Date.parse(date) / 1000;
const served = (headers) => ({ ok: true, headers: new Headers({ date, ...headers }) });
const trio = (pattern, limit, remaining, reset) =>
  Object.fromEntries(
    Object.entries({ limit, remaining, reset }).map(([word, value]) => [
      pattern.replace('*', word),
      value,
    ]),
  );
const window = { remaining: 40, reset: 30_000, limit: 100 };
const bucket = { remaining: 40, reset: 500, limit: 1 };

test.each([
  ['GitHub', trio('x-ratelimit-*', 100, 40, epoch + 30), window],
  ['GitLab', trio('ratelimit-*', 100, 40, epoch + 30), window],
  ['X', trio('x-rate-limit-*', 100, 40, epoch + 30), window],
  ['Jira', trio('x-ratelimit-*', 100, 40, '2031-03-09T02:00:30Z'), window],
  ['Fastify', trio('x-ratelimit-*', 100, 40, 30), window],
  ['Discord', { ...trio('x-ratelimit-*', 100, 40, 1), 'x-ratelimit-reset-after': 30 }, window],
  ['draft 7', { ratelimit: 'limit=100, remaining=40, reset=30' }, window],
  ['draft 8', { ratelimit: '"a";r=90;t=900, "b";r=40;t=30' }, { remaining: 40, reset: 30_000 }],
  ['two spent', { ratelimit: '"a";r=0;t=1, "b";r=0;t=30' }, { remaining: 0, reset: 30_000 }],
  [
    'HubSpot',
    {
      'x-hubspot-ratelimit-max': 100,
      'x-hubspot-ratelimit-remaining': 40,
      'x-hubspot-ratelimit-interval-milliseconds': 30_000,
    },
    window,
  ],
  ['OpenAI', trio('x-ratelimit-*-requests', 100, 40, '30s'), bucket],
  ['Anthropic', trio('anthropic-ratelimit-requests-*', 100, 40, '2031-03-09T02:00:30Z'), bucket],
  ['Shopify', { 'x-shopify-shop-api-call-limit': '32/40' }, { remaining: 8, reset: 500, limit: 1 }],
  [
    'tokens, when they are the tighter',
    {
      ...trio('x-ratelimit-*-requests', 100, 99, '600ms'),
      ...trio('x-ratelimit-*-tokens', 60_000, 57_000, '3s'),
    },
    { remaining: 18, reset: 3000, limit: 1 },
  ],
  ['no quota', { 'content-type': 'text/plain' }, undefined],
  ["Azure's placeholders", trio('x-ratelimit-*-tokens', -1, -1, 0), undefined],
  ['more left than the limit', trio('x-ratelimit-*', 10, 40, 30), undefined],
  ['a reset in the past', trio('x-ratelimit-*', 100, 0, epoch - 5), undefined],
  ['no reset', { 'x-ratelimit-remaining': 0 }, undefined],
  ['a cached response', { ...trio('x-ratelimit-*', 100, 0, 30), age: 5 }, undefined],
])('the quota of %s', (_, headers, quota) => {
  const reader = new QuotaReader();
  const sent = reader.begin(0);
  reader.end();
  expect(reader.read(served(headers), sent)).toEqual(quota);
});

test.each([1, 2, 3])(
  'the cost in tokens is learnt from answers out of order (seed %i)',
  async (seed) => {
    const random = seededRandom(seed);
    const [size, refill] = [600_000, 10];
    let level = size;
    const reader = new QuotaReader();
    const clock = createVirtualClock();
    const ratios = [];
    const calls = Array.from({ length: 600 }, async (_, index) => {
      await clock.sleep(index * 20);
      const sent = reader.begin(clock.now());
      level = Math.min(level + refill * 20, size) - Math.round(500 + random() * 1000);
      const headers = trio('x-ratelimit-*-tokens', size, level, `${(size - level) / refill}ms`);
      const requests = level / 1000;
      await clock.sleep(random() * 1000);
      reader.end();
      ratios.push(reader.read(served(headers), sent).remaining / requests);
    });
    await clock.run(Promise.all(calls));
    const settled = ratios.slice(150, 550);
    expect(Math.min(...settled)).toBeGreaterThan(0.7);
    expect(Math.max(...settled)).toBeLessThan(1.3);
  },
);

test('requests that were overtaken on their way do not make tokens look cheap', () => {
  const reader = new QuotaReader();
  let level = 600_000;
  const answer = (overtaken) => {
    for (let count = 0; count < overtaken; count++) reader.begin(0);
    const sent = reader.begin(0);
    level -= 1000;
    reader.end();
    return reader.read(served(trio('x-ratelimit-*-tokens', 600_000, level, '60s')), sent);
  };
  for (let count = 0; count < 60; count++) answer(0);
  const { remaining } = [50, 50, 50].map(answer).at(-1);
  expect(remaining + 150).toBeLessThan((1.4 * level) / 1000);
});

test('the limiter hears the quota of refusals and of successes', async () => {
  const release = vi.spyOn(Call.prototype, 'release');
  onTestFinished(() => release.mockRestore());
  const server = await serve(
    answer(429, trio('x-ratelimit-*', 5, 0, 0.01)),
    answer(200, trio('x-ratelimit-*', 5, 4, 30)),
    ok,
  );
  const fetch = createFetch({ baseDelay: 1 });
  await fetch(server.url);
  await fetch(server.url);
  expect(release.mock.calls.map(([sample]) => sample)).toMatchObject([
    { health: 'throttled', after: 10, quota: { remaining: 0, reset: 10, limit: 5 } },
    { health: 'well', quota: { remaining: 4, reset: 30_000, limit: 5 } },
    expect.not.objectContaining({ quota: expect.anything() }),
  ]);
});

describe.each([
  { type: 'insufficient_quota' },
  { code: 'project_spend_limit_exceeded' },
  { details: { error_code: 'enforced_spend_limit_reached' } },
  { details: [{ violations: [{ quotaId: 'GenerateRequestsPerDayPerProjectPerModel' }] }] },
])('no credit, as %j,', (error) => {
  test('ends a fetch at once, and the response can be read', async () => {
    const server = await serve(answer(429, {}, JSON.stringify({ error })));
    const response = await createFetch(quick)(server.url, { method: 'POST' });
    expect(retryInfo(response)).toMatchObject({ reason: 'no-credit', attempts: 1 });
    await collectGarbage();
    expect(await response.json()).toEqual({ error });
  });

  test('uses the fallback, unless shouldRetry wants more attempts', async () => {
    const operation = () => Promise.reject(Object.assign(new Error(), { status: 429, error }));
    const options = { baseDelay: 1, maxAttempts: 2, fallback: (_, { reason }) => reason };
    expect(await retry(operation, options)).toBe('no-credit');
    expect(await retry(operation, { ...options, shouldRetry: () => true })).toBe('exhausted');
  });
});

test('a 429 whose body never ends is still retried', async () => {
  const server = await serve((response) => response.writeHead(429).write('{'), ok);
  expect((await createFetch(quick)(server.url)).status).toBe(200);
});
