// What does not depend on the ORM, on virtual time.
import { retry, retryInfo } from 'dasi';
import { CommitUnknownError, wrapTransaction } from 'dasi/postgres';
import { createVirtualClock } from 'dasi/testing';
import { expect, test, vi } from 'vitest';

const never = () => new Promise(() => {});
const failureOf = (promise) => promise.then(expect.unreachable, (error) => error);

/** An ORM whose COMMIT is `commit`. */
function setUp(commit, options = {}) {
  const clock = createVirtualClock();
  const run = (work) => work({}).then(() => commit(clock));
  return { clock, transaction: wrapTransaction(run, { clock, ...options }) };
}

test('a COMMIT that is answered soon after a timeout still counts', async () => {
  const { clock, transaction } = setUp((time) => time.sleep(2000), { attemptTimeout: 100 });
  expect(await clock.run(transaction(() => 'done'))).toBe('done');
});

test('a COMMIT that is never answered is unknown, and skips the fallback', async () => {
  const { clock, transaction } = setUp(never, { attemptTimeout: 100, fallback: () => 0 });
  const work = vi.fn();
  expect(await failureOf(clock.run(transaction(work)))).toBeInstanceOf(CommitUnknownError);
  expect(work).toHaveBeenCalledOnce();
});

test('an idempotent transaction is rerun after a lost COMMIT', async () => {
  const commit = vi.fn().mockRejectedValueOnce(new Error('Connection terminated unexpectedly'));
  const { clock, transaction } = setUp(commit, { idempotent: true });
  expect(await clock.run(transaction((_, { attempt }) => attempt))).toBe(2);
});

test('a conflict that does not say where it arose is not rerun after the callback', async () => {
  const { clock, transaction } = setUp(() => Promise.reject({ code: '40001' }));
  expect(retryInfo(await failureOf(clock.run(transaction(() => {})))).reason).toBe('unsafe');
});

test("an unknown ORM's conflict at COMMIT is not rerun, as it may be a hook's", async () => {
  const { clock, transaction } = setUp(() => Promise.reject({ code: '40001', sql: 'COMMIT' }));
  expect(await failureOf(clock.run(transaction(() => {})))).toBeInstanceOf(CommitUnknownError);
});

test('an outer attempt that times out after the commit is not run again', async () => {
  const commit = vi.fn();
  const { clock, transaction } = setUp(commit);
  const outer = () => retry(() => transaction(() => {}).then(never), { clock, attemptTimeout: 50 });
  expect(retryInfo(await failureOf(clock.run(outer()))).reason).toBe('unsafe');
  expect(commit).toHaveBeenCalledOnce();
});

test('a callback that has timed out can begin no other call', async () => {
  const { clock, transaction } = setUp(() => {}, { attemptTimeout: 50 });
  const late = vi.fn();
  const work = (_, { attempt }) => attempt > 1 || clock.sleep(5000).then(() => retry(late));
  await clock.run(transaction(work).then(() => clock.sleep(10_000)));
  expect(late).not.toHaveBeenCalled();
});

test('a ROLLBACK that hangs does not hide the error', async () => {
  const clock = createVirtualClock();
  const transaction = wrapTransaction((work) => work({}).catch(never), { clock });
  expect(await failureOf(clock.run(transaction(() => Promise.reject('mine'))))).toBe('mine');
});

test('at most 100 abandoned transactions wait for a connection, and none of them runs', async () => {
  const clock = createVirtualClock();
  let isDown = true;
  const waiting = [];
  const transaction = wrapTransaction(
    (work) => (isDown ? new Promise((done) => waiting.push(done)).then(work) : work({})),
    { clock, attemptTimeout: 10, maxAttempts: 300, pacing: false },
  );
  const work = vi.fn();
  await failureOf(clock.run(transaction(work)));
  expect(waiting.length).toBe(100);
  isDown = false;
  for (const connect of waiting) connect({});
  await clock.run(transaction(work));
  expect(work).toHaveBeenCalledOnce();
});

test('misuse is refused by name', async () => {
  for (const orm of [{}, Object.assign(() => {}, { transaction: never })]) {
    expect(() => wrapTransaction(orm)).toThrow('first argument');
  }
  expect(() => wrapTransaction(never, { isolation: 'serializable' })).toThrow('given to the ORM');
  await expect(wrapTransaction(never)(never, { key: 'a' })).rejects.toThrow('wrapPool');
  await expect(wrapTransaction(() => {})(never)).rejects.toThrow('must run work once');
});
