import { setTimeout as sleep } from 'node:timers/promises';
import { createRetrier } from 'dasi';
import { createFetch } from 'dasi/http';
import { shareLimits } from 'dasi/redis';
import { Cluster } from 'ioredis';
import { createClient, createCluster, RESP_TYPES } from 'redis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { failing, rejection, runScript, track } from '../core/helpers.ts';
import { holdBack, loseNextReply, open, openProxied } from '../locks/helpers.ts';
import { waitFor } from '../support/process.ts';
import { type RedisServer, startRedis, startRedisCluster } from '../support/redis.ts';
import { busiestSpan } from '../traffic/spans.ts';

const HOUR = 3_600_000;

let server: RedisServer;
beforeAll(async () => {
  server = await startRedis();
});
afterAll(() => server.stop());

let names = 0;
const newName = () => `api-${names++}`;
const keysOf = (name, on = server) => on.command('KEYS', `*:${name}`).split('\n').sort();
const now = () => performance.now();
const times = (count, call) => Array.from({ length: count }, call);

/** A retrier on a share, whose waiting calls are ended with the test. */
function member(client, name, rateLimit, options?) {
  const onError = vi.fn();
  const share = shareLimits(client, name, { onError });
  const retrier = createRetrier({ rateLimit, share, pacing: false, ...options });
  onTestFinished(() => retrier.stopRetrying());
  return { ...retrier, onError };
}

/** Makes `count` calls, and checks that just so many of them start. */
async function expectToStart(retrier, count, expected) {
  const calls = times(count, () => track(retrier.run(now)));
  const started = () => calls.filter(({ value }) => value).length;
  await waitFor('the calls', () => started() >= expected);
  await sleep(300);
  expect(started()).toBe(expected);
}

/** Until each of `count` members has had an answer that counts them all. */
async function acquainted(name, count, on = server) {
  const serials = () =>
    [...on.command('HVALS', keysOf(name, on)[0]).matchAll(/"serial":(\d+)/g)].map(([, n]) => +n);
  await waitFor('the members', () => serials().length === count);
  const most = Math.max(...serials());
  await waitFor('their reports', () => Math.min(...serials()) > most + 1);
}

test('bad arguments are refused', async () => {
  const { client } = await open('ioredis', server.port);
  expect(() => shareLimits({}, 'api')).toThrow('shareLimits needs a node-redis or ioredis client');
  expect(() => shareLimits(client, '')).toThrow("the share's name must be");
  expect(() => shareLimits(client, 'api', { onError: 1 })).toThrow('onError must be');
});

describe.each(['node-redis', 'ioredis'])('%s', (driver) => {
  const connect = async (port = server.port) => (await open(driver, port)).client;

  test('the stored format, all of which expires', async () => {
    const own = await startRedis();
    onTestFinished(() => own.stop());
    const rateLimit = [
      { limit: 5, per: HOUR },
      { limit: 100, per: 60_000, unit: 'input tokens' },
    ];
    const retrier = member(await connect(own.port), 'report', rateLimit, { maxAttempts: 1 });
    const cost = { 'input tokens': 2.5 };
    await retrier.run(now, { cost });
    await sleep(20);
    const refused = failing(1, { status: 429, headers: { 'retry-after': '30' } });
    await rejection(retrier.run(refused, { cost }));
    void retrier.run(now, { cost: { 'input tokens': 100 } }).catch(() => {});

    // The SHA-256 of "report" begins with 84.
    const keys = [
      'dasi:{84}:share:report',
      'dasi:{84}:spent:3600000::report',
      'dasi:{84}:spent:60000:input%20tokens:report',
    ];
    await waitFor('the reports', () =>
      /^(?=.*"member")(?=.*"place")/s.test(own.command('HVALS', keys[0])),
    );
    expect(keysOf('report', own)).toEqual(keys);
    expect(own.command('LRANGE', keys[1], 0, -1)).toMatch(/^\d{13} 1 1\n\d{13} 1 2$/);
    expect(own.command('LRANGE', keys[2], 0, -1)).toMatch(/^\d{13} 2.5 2.5\n\d{13} 2.5 5$/);
    const fields = own.command('HKEYS', keys[0]).split('\n').sort();
    const time = expect.toSatisfy((value) => Math.abs(value - Date.now()) < 120_000);
    expect(fields).toEqual(['epoch', expect.stringMatching(/^member:[\w-]{36}$/), 'refusal']);
    expect(fields.map((field) => JSON.parse(own.command('HGET', keys[0], field)))).toEqual([
      time,
      {
        ...{ serial: expect.any(Number), at: time, ends: time, place: 1 },
        wants: { '3600000:': 1, '60000:input%20tokens': 100 },
      },
      { ends: time, member: fields[1].slice(7) },
    ]);
    for (const [at, longest] of [HOUR + 5000, HOUR + 2, 60_002].entries())
      expect(Number(own.command('PTTL', keys[at]))).toSatisfy((ttl) => ttl > 0 && ttl <= longest);
  });

  test("another member's stored grant counts as used", async () => {
    const name = newName();
    const retrier = member(await connect(), name, { limit: 10, per: HOUR });
    await waitFor('the key', () => keysOf(name)[0]);
    const other = { serial: 1, at: Date.now(), ends: Date.now() + HOUR, grants: { '3600000:': 7 } };
    server.command('HSET', keysOf(name)[0], 'member:other', JSON.stringify(other));
    await expectToStart(retrier, 10, 3);
  });

  test('members keep every limit together, and a costly call gets its turn', async () => {
    const name = newName();
    const rateLimit = [
      { limit: 20, per: 200 },
      { limit: 100, per: 300, unit: 'tokens' },
    ];
    const [cheap, costly] = [await connect(), await connect()].map((client) =>
      member(client, name, rateLimit),
    );
    const starts = [];
    const start = (retrier, tokens) =>
      retrier.run(() => starts.push([now(), tokens]), { cost: { tokens } });
    const backlog = times(120, () => start(cheap, 4));
    await backlog[0];
    expect(await start(costly, 100)).toBeLessThan(100);
    await Promise.all(backlog);
    expect(busiestSpan(starts, 300)).toBe(100);
    expect(
      busiestSpan(
        starts.map(([time]) => time),
        200,
      ),
    ).toBeLessThanOrEqual(20);
  });

  test('a burst takes few round trips', async () => {
    const client = await connect();
    const send = vi.spyOn(client, driver === 'ioredis' ? 'evalsha' : 'evalSha');
    const retrier = member(client, newName(), { limit: 100_000, per: HOUR });
    await Promise.all(times(5000, () => retrier.run(now)));
    expect(send.mock.calls.length).toBeLessThan(20);
  });

  test.each([undefined, { limit: 100, per: 1000 }])(
    "members hear each other's refusals, with a rateLimit of %j",
    async (rateLimit) => {
      const [name, client] = [newName(), await connect()];
      const refused = member(client, name, rateLimit, { maxAttempts: 1 });
      await rejection(refused.run(failing(1, { status: 429, headers: { 'retry-after': '50' } })));
      await waitFor('the refusal', () => server.command('HGET', keysOf(name)[0], 'refusal'));
      /** How many of ten calls start within 300 ms. None is answered, as a success lifts the wait. */
      async function starts(share) {
        const hearer = member(client, share, rateLimit, { pacing: true });
        // A member reports as it joins, and Redis answers one connection in order.
        await sleep(100);
        await client.ping();
        await sleep(100);
        let answer: (value?: unknown) => void;
        const answered = new Promise((resolve) => (answer = resolve));
        const operation = vi.fn(() => answered);
        const calls = times(10, () => hearer.run(operation));
        await waitFor('a call', () => operation.mock.calls.length > 0);
        await sleep(300);
        const started = operation.mock.calls.length;
        answer();
        await Promise.all(calls);
        return started;
      }
      expect(await starts(name)).toBeLessThan(7);
      expect(await starts(newName())).toBe(10);
    },
  );

  test.each(['dead', 'silent'])(
    'with Redis %s, each takes its part of what is left',
    async (fault) => {
      const name = newName();
      const { client, proxy } = await openProxied(driver, server.port);
      const members = times(4, () => member(client, name, { limit: 48, per: HOUR }));
      await expectToStart(members[0], 8, 8);
      await acquainted(name, 4);
      if (fault === 'dead') await proxy.close();
      else holdBack(proxy, 'request');
      const expected = [4, 10, 10, 10];
      await Promise.all(members.map((each, at) => expectToStart(each, 20, expected[at])));
      for (const { onError } of members) expect(onError).toHaveBeenCalledOnce();
    },
  );

  test("a cost above a member's part still goes while Redis is away", async () => {
    const name = newName();
    const { client, proxy } = await openProxied(driver, server.port);
    const members = times(3, () => member(client, name, { limit: 1, per: 400 }));
    await acquainted(name, 3);
    holdBack(proxy, 'request');
    const calls = members.map((each) => Promise.all(times(3, () => each.run(now))));
    for (const starts of await Promise.all(calls))
      expect(starts[2] - starts[0]).toBeGreaterThan(2000);
  });

  test('a Redis that has lost its data is told again what was spent', async () => {
    const [name, client] = [newName(), await connect()];
    const rateLimit = { limit: 10, per: HOUR };
    await expectToStart(member(client, name, rateLimit), 7, 7);
    server.command('DEL', ...keysOf(name));
    await waitFor('the log', () => keysOf(name).length === 2);
    await expectToStart(member(client, name, rateLimit), 10, 3);
  });

  test('what was spent while Redis was silent is reported once, when it is back', async () => {
    const name = newName();
    const rateLimit = { limit: 10, per: HOUR };
    const { client, proxy } = await openProxied(driver, server.port);
    const retrier = member(client, name, rateLimit);
    await expectToStart(retrier, 2, 2);
    const resume = holdBack(proxy, 'reply');
    await expectToStart(retrier, 4, 4);
    resume();
    await waitFor('the report', () => / 6$/.test(server.command('LINDEX', keysOf(name)[1], -1)));
    await expectToStart(member(await connect(), name, rateLimit), 10, 4);
  });

  test('a member that is back keeps to its part while another is still away', async () => {
    const name = newName();
    const links = [await openProxied(driver, server.port), await openProxied(driver, server.port)];
    const [first] = links.map(({ client }) => member(client, name, { limit: 10, per: HOUR }));
    await acquainted(name, 2);
    const [resume] = links.map(({ proxy }) => holdBack(proxy, 'request'));
    await waitFor('the loss', () => first.onError.mock.calls.length);
    server.command('DEL', ...keysOf(name));
    resume();
    await waitFor('its return', () => keysOf(name)[0]);
    await sleep(500);
    const starts = await Promise.all(times(6, () => first.run(now)));
    // The other is given up on in the end.
    expect(starts[5] - starts[0]).toBeGreaterThan(1000);
  });

  test('a lost reply loses no call, and breaks no limit', async () => {
    const { client, proxy } = await openProxied(driver, server.port);
    const retrier = member(client, newName(), { limit: 10, per: HOUR });
    await retrier.run(now);
    loseNextReply(proxy);
    await expectToStart(retrier, 5, 5);
  });
});

test('a share may be made before its client connects, which may give buffers', async () => {
  const name = newName();
  const rateLimit = { limit: 3, per: HOUR };
  await expectToStart(member((await open('ioredis', server.port)).client, name, rateLimit), 2, 2);
  const client = createClient({ url: server.url });
  const late = member(
    client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer }),
    name,
    rateLimit,
  );
  await sleep(10);
  await client.connect();
  onTestFinished(() => client.destroy());
  await expectToStart(late, 3, 1);
  expect(late.onError).not.toHaveBeenCalled();
});

test("each key of createFetch has its own share, and Redis never sees the key's text", async () => {
  const { client } = await open('ioredis', server.port);
  const [first, second] = times(2, () =>
    createFetch({
      rateLimit: { limit: 1, per: HOUR },
      share: shareLimits(client, 'tenants'),
      key: (url) => url.pathname,
      fetch: async () => new Response(),
    }),
  );
  await first('http://127.0.0.1/secret');
  await second('http://127.0.0.1/other');
  const again = second('http://127.0.0.1/secret', { retry: { totalTimeout: 300 } });
  await expect(again).rejects.toThrow('totalTimeout');
  const keys = server.command('KEYS', '*:share:tenants*').split('\n');
  expect(keys).toEqual(times(2, () => expect.stringMatching(/:tenants#[\da-f]{16}$/)));
});

test('both drivers share limits on a cluster, with any name', async () => {
  const nodes = await startRedisCluster(3);
  const nodeRedis = await createCluster({ rootNodes: [{ url: nodes[0].url }] }).connect();
  const ioredis = new Cluster([{ host: '127.0.0.1', port: nodes[0].port }]);
  onTestFinished(async () => {
    nodeRedis.destroy();
    ioredis.disconnect();
    await Promise.all(nodes.map((node) => node.stop()));
  });
  await ioredis.ping();
  const rateLimit = [
    { limit: 3, per: HOUR },
    { limit: 9, per: HOUR },
    { limit: 9, per: 1000, unit: '{x}' },
  ];
  const sharing = ['a', 'b', 'c', '{}', '}{y}', '다시'].map(async (name) => {
    await expectToStart(member(nodeRedis, name, rateLimit), 2, 2);
    await expectToStart(member(ioredis, name, rateLimit), 2, 1);
  });
  await Promise.all(sharing);
});

test('a waiting call keeps the process alive, and the share does not', async () => {
  const { stdout } = await runScript(`
    import { shareLimits } from '${new URL('../../src/redis.ts', import.meta.url)}';
    const silent = { evalSha: () => new Promise(() => {}) };
    const share = shareLimits(silent, 'api');
    const retrier = createRetrier({ rateLimit: { limit: 1, per: 50 }, share });
    console.log(await retrier.run(() => 1), await retrier.run(() => 2));
    console.log(process.getActiveResourcesInfo().includes('Timeout'));`);
  expect(stdout).toBe('1 2\nfalse\n');
});
