// Random trees of nested calls, on virtual time, against a server and a database that keep the books.
import { getEventListeners } from 'node:events';
import { createRetrier, permanent, retry, retryInfo, withScope } from 'dasi';
import { createFetch } from 'dasi/http';
import { wrapPool } from 'dasi/mysql';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { expect, test } from 'vitest';
import { track } from './helpers.ts';

const SEEDS = Number(process.env.DASI_SEEDS ?? 300);
const DEPTH = 3;
const PLACES = 2;
const LEAVES = ['post', 'post', 'keyed', 'get', 'statement', 'pause'];
const BRANCHES = ['retry', 'retry', 'wrap', 'transaction', 'scope'];

function growTree(pick, depth, id) {
  const isLeaf = depth === DEPTH || (depth > 0 && pick([true, false]));
  const children = Array.from({ length: isLeaf ? 0 : pick([1, 2, 3]) }, (_, at) =>
    growTree(pick, depth + 1, id * 10 + at + 1),
  );
  return {
    ...{ id, depth, children, kind: pick(isLeaf ? LEAVES : BRANCHES) },
    // The fractions keep a timeout from coinciding with a reply.
    attemptTimeout: pick([undefined, undefined, 30.37, 150.37, 900.37]),
    totalTimeout: pick([undefined, undefined, undefined, 200.11, 2000.11]),
    abortAfter: pick([undefined, undefined, undefined, undefined, undefined, 15, 120]),
    extra: pick(['', '', '', 'fallback', 'shouldRetry']),
    passesSignal: pick([true, false]),
    isParallel: pick([true, false, false]),
    rethrows: pick(['same', 'same', 'new', 'shared', 'string', 'permanent', 'nothing']),
  };
}

/** A `fetch` and a mysql2 pool that fail at random, and note each write that reaches them. */
function createDependencies(time, pick, shared) {
  const sent = [];
  const repeats = [];
  const pool = { borrowed: 0, getConnection };
  const latency = () => time.sleep(pick([1, 1, 5, 20, 100, 1000]));

  function receive(id, key?) {
    const earlier = sent.filter((write) => write.id === id && write.state === 'in doubt');
    if (earlier.some((write) => !key || write.key !== key)) repeats.push(id);
    const write = { id, key, state: 'in doubt', at: time.now() };
    sent.push(write);
    return write;
  }

  async function fetch(url, { method, headers, signal }) {
    const key = new Headers(headers).get('idempotency-key');
    const write = method === 'POST' && receive(Number(new URL(url).pathname.slice(1)), key);
    let onAbort: () => void;
    await new Promise((resolve, reject) => {
      onAbort = () => reject(signal.reason);
      signal?.addEventListener('abort', onAbort);
      latency().then(resolve);
    }).finally(() => signal?.removeEventListener('abort', onAbort));
    const status = pick([200, 200, 200, 429, 500, 'cut']);
    if (status === 'cut') throw new TypeError('fetch failed', { cause: shared });
    if (write && status === 429) write.state = 'refused';
    // The answer to a key settles every request that carried it.
    if (write && status === 200) {
      for (const other of sent)
        if (other === write || (key && other.key === key)) other.state = 'applied';
    }
    return new Response(null, { status });
  }

  async function getConnection() {
    await time.sleep(pick([0, 0, 10]));
    pool.borrowed++;
    let isLent = true;
    let transaction: number | undefined;
    const giveBack = () => {
      if (isLent) pool.borrowed--;
      isLent = false;
    };
    async function query(sql, done) {
      const id = Number(/\d+/.exec(sql)?.[0]);
      if (sql.startsWith('START')) transaction = 0;
      if (id && transaction === 0) transaction = id;
      const write = sql === 'COMMIT' ? receive(transaction) : id && !transaction && receive(id);
      const matters = id || write;
      await (matters ? latency() : time.sleep(1));
      if (!isLent) return;
      const fate = matters ? pick(['ok', 'ok', 'ok', 'ok', 'deadlock', 'cut']) : 'ok';
      if (fate === 'cut') {
        const lost = { code: 'PROTOCOL_CONNECTION_LOST', fatal: true };
        return done(Object.assign(new Error('Connection lost'), lost));
      }
      if (write) write.state = fate === 'ok' ? 'applied' : 'refused';
      if (fate === 'ok') return done(null, { serverStatus: 1 });
      const deadlock = { code: 'ER_LOCK_DEADLOCK', errno: 1213, sqlState: '40001' };
      done(Object.assign(new Error('Deadlock'), deadlock));
    }
    return { connection: { on() {}, off() {}, query }, release: giveBack, destroy: giveBack };
  }

  return { sent, repeats, fetch, pool };
}

async function play(seed) {
  const random = seededRandom(seed);
  const pick = (choices) => choices[Math.floor(random() * choices.length)];
  const time = createVirtualClock();
  const timers = new Set();
  const clock = {
    now: time.now,
    schedule(callback, delay) {
      const cancel = time.schedule(() => timers.delete(cancel) && callback(), delay);
      timers.add(cancel);
      return () => timers.delete(cancel) && cancel();
    },
  };
  const shared = Object.assign(new Error('shared'), { code: 'ECONNRESET' });
  const world = createDependencies(time, pick, shared);
  const shutdown = new AbortController().signal;
  const common = { clock, random, maxAttempts: 3, baseDelay: 10 };
  const traffic = {
    ...common,
    pacing: pick([true, false]),
    signal: shutdown,
    breaker: pick([false, false, { minimumCalls: 3, cooldown: 100 }]),
  };
  const fetch = createFetch({ ...traffic, fetch: world.fetch, concurrency: 4 });
  const db = wrapPool(world.pool, traffic);
  // One for each depth, as `concurrency` is not re-entrant.
  const retriers = Array.from({ length: DEPTH }, () =>
    createRetrier({ ...traffic, concurrency: PLACES }),
  );
  const owners = [fetch, db, ...retriers];
  if (random() < 0.2) time.schedule(pick(owners).stopRetrying, pick([3, 50, 300]));
  const signals = [shutdown];
  const calls = [];
  const rerunAfterTimeout = [];

  function call(node, outerSignal?) {
    const promise = begin(node, outerSignal);
    calls.push(track(promise));
    return promise;
  }

  async function begin(node, outerSignal) {
    const { id, kind, attemptTimeout, totalTimeout, abortAfter } = node;
    let signal = outerSignal;
    if (abortAfter) {
      const controller = new AbortController();
      time.schedule(() => controller.abort(pick([shared, undefined, 'enough'])), abortAfter);
      signal = controller.signal;
      signals.push(signal);
    }
    const limits = {
      ...{ attemptTimeout, totalTimeout },
      fallback: node.extra === 'fallback' ? () => new Response() : undefined,
      shouldRetry: node.extra === 'shouldRetry' ? () => time.sleep(3).then(() => true) : undefined,
    };
    const options = { ...limits, signal };
    if (kind === 'pause') return time.sleep(pick([10, 200]));
    if (kind === 'statement') return db.query(`INSERT INTO t VALUES (${id})`, undefined, options);
    if (!node.children.length) {
      const response = await fetch(`http://127.0.0.1/${id}`, {
        method: kind === 'get' ? 'GET' : 'POST',
        signal,
        retry: { ...limits, idempotencyKey: kind === 'keyed' },
      });
      if (!response.ok) throw new Error(`status ${response.status}`);
      return;
    }

    let last: { began: number; isRunning: boolean };
    const work = async (context?) => {
      const run = { began: time.now(), isRunning: true };
      last = run;
      await runChildren(node, node.passesSignal ? context?.signal : undefined).finally(() => {
        run.isRunning = false;
      });
    };
    const onRetry = () => {
      const isInside = (write) => `${write.id}`.startsWith(`${id}`) && write.at > last.began;
      const mine = ownWrites(node).filter(isInside);
      if (last.isRunning && mine.some(({ state }) => state !== 'refused'))
        rerunAfterTimeout.push(id);
    };
    if (kind === 'scope') return withScope({ timeout: totalTimeout, signal, clock }, work);
    if (kind === 'retry') return retry(work, { ...common, ...options, onRetry });
    if (kind === 'wrap') return retriers[node.depth].wrap(work, options)();
    return db.transaction(async (client, context) => {
      await client.query(`INSERT INTO t VALUES (${id})`);
      await work(context);
    }, options);
  }

  /** Only a node that is run once can tell its own writes from those of an abandoned twin. */
  const ownWrites = (node) => (node.depth ? [] : world.sent);

  async function runChildren({ children, isParallel, rethrows }, signal) {
    try {
      if (!isParallel) for (const child of children) await call(child, signal);
      else {
        const running = children.map((child) => call(child, signal));
        // A branch that outlived this operation would be bound by nothing.
        if (children.some((child) => child.children.length)) await Promise.allSettled(running);
        await Promise.all(running);
      }
    } catch (error) {
      if (rethrows === 'nothing') return;
      const instead = {
        new: new Error('mine'),
        shared,
        string: 'failed',
        permanent: permanent(shared),
      };
      throw instead[rethrows] ?? error;
    }
    if (random() < 0.2) throw shared;
  }

  const roots = [1, 2, 3].map((id) => track(call(growTree(pick, 0, id))));
  const bystanders = [1, 5, 20, 100].map((duration) => {
    const flaky = async ({ attempt }) => {
      await time.sleep(duration);
      if (attempt < 6) throw shared;
      return attempt;
    };
    return track(retry(flaky, { ...common, maxAttempts: 6 }));
  });

  // Stops as soon as the calls are over, so that a forgotten timer has not yet fired.
  const isOver = () => [...calls, ...bystanders].every(({ settled }) => settled);
  for (let step = 0; step < 600 && !isOver(); step++) await time.advance(1100);
  const timersLeft = timers.size;
  // Long enough for the pacers to forget, so that only a lost place can hold a call.
  await time.advance(600_000);
  const places = retriers.map((retrier) => {
    for (let at = 0; at < PLACES; at++) track(retrier.run(() => time.sleep(1)));
    return retrier.stats().queued;
  });
  await time.advance(60_000);
  const drained = owners.map((owner) => track(owner.stopRetrying()));
  await time.advance(0);

  expect({
    seed,
    repeats: world.repeats,
    rerunAfterTimeout,
    bystanders: bystanders.map(({ value }) => value),
    unsettled: [...calls, ...drained].filter(({ settled }) => !settled).length,
    timers: timersLeft,
    listeners: signals.flatMap((signal) => getEventListeners(signal, 'abort')).length,
    permits: [...places, ...owners.map((owner) => owner.stats().inFlight)].filter(Boolean),
    connections: world.pool.borrowed,
  }).toEqual({
    ...{ seed, repeats: [], rerunAfterTimeout: [], bystanders: [6, 6, 6, 6], unsettled: 0 },
    ...{ timers: 0, listeners: 0, permits: [], connections: 0 },
  });
  return [
    ...roots.map(({ error }) => (error ? retryInfo(error)?.reason : 'success')),
    ...world.sent.map(({ state }) => state),
  ];
}

test('no write in doubt is repeated, no other call is affected, and all ends cleanly', async () => {
  const seen = new Set();
  for (let seed = 1; seed <= SEEDS; seed++)
    for (const outcome of await play(seed)) seen.add(outcome);
  const endings = ['success', 'unsafe', 'permanent', 'timeout', 'exhausted'];
  expect([...seen]).toEqual(expect.arrayContaining([...endings, 'applied', 'refused', 'in doubt']));
});
