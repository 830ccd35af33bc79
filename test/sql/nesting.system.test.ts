import { retry, retryInfo, withScope } from 'dasi';
import { createFetch } from 'dasi/http';
import { describe, expect, test, vi } from 'vitest';
import { answer, serve } from '../http/server.ts';
import { waitFor } from '../support/process.ts';
import {
  deferred,
  ENGINES,
  failureOf,
  manualTimeout,
  never,
  note,
  POSTGRES,
  useDatabase,
} from './engines.ts';

const mine = () => Promise.reject(new Error('mine'));
const quick = { baseDelay: 1, maxAttempts: 3 };

async function ending(call) {
  const info = retryInfo(await failureOf(call));
  return `${info?.reason} after ${info?.attempts}`;
}

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);

  describe.for([
    ['a statement', 'INSERT', (db, sql, options?) => db.query(sql, undefined, options)],
    [
      'a transaction',
      'COMMIT',
      (db, sql, options?) => db.transaction((client) => client.query(sql), options),
    ],
  ])('%s inside retry', ([, decisive, send]) => {
    /** Runs `operation` under a timeout, which it sets off itself. */
    function timed(operation) {
      const { clock, limit, fire } = manualTimeout(60_000);
      return retry(() => operation(fire), { ...quick, clock, attemptTimeout: limit });
    }

    test('is applied once if the attempt times out before its reply', async () => {
      const db = lab.db();
      const struck = lab.strike(decisive, 'mute');
      const call = timed((fire) => Promise.all([send(db, note(1)), struck.then(fire)]));
      expect(await ending(call)).toBe('unsafe after 1');
      await db.stopRetrying();
      expect(await lab.notes()).toEqual([1]);
    });

    test('is applied once if a later step times out', async () => {
      const db = lab.db();
      expect(await ending(timed((fire) => send(db, note(1)).then(fire).then(never)))).toBe(
        'unsafe after 1',
      );
      expect(await lab.notes()).toEqual([1]);
    });

    test.for([
      ['SELECT 1', undefined],
      [note(1), { idempotent: true }],
    ])('is rerun after a timeout if it was %s with %o', async ([sql, options]) => {
      const db = lab.db();
      expect(await ending(timed((fire) => send(db, sql, options).then(fire).then(never)))).toBe(
        'exhausted after 3',
      );
    });

    test('is rerun if it plainly succeeded or failed, and the operation throws', async () => {
      const db = lab.db();
      const operation = () => send(db, 'INSERT INTO accounts VALUES (3, 0)').then(mine, mine);
      expect(await ending(retry(operation, quick))).toBe('exhausted after 3');
    });

    test('is applied once if its reply is lost, whatever is thrown', async () => {
      const db = lab.db();
      lab.strike(decisive, 'cut after');
      const error = await retry(() => send(db, note(1)).catch(mine), quick).then(
        () => undefined,
        (error) => error,
      );
      // PostgreSQL can be asked what became of a commit.
      const isSettled = engine === POSTGRES && decisive === 'COMMIT';
      expect(retryInfo(error)?.reason).toBe(isSettled ? undefined : 'unsafe');
      expect(await lab.notes()).toEqual([1]);
    });

    test('is not begun by an abandoned attempt', async () => {
      const db = lab.db();
      const late = [];
      const operation = (fire) =>
        late[
          late.push(
            Promise.resolve()
              .then(fire)
              .then(() => send(db, note(1))),
          ) - 1
        ];
      expect(await ending(timed(operation))).toBe('exhausted after 3');
      await Promise.allSettled(late);
      expect(await lab.notes()).toEqual([]);
    });

    test("finishes past the scope's deadline once another write has been sent", async () => {
      const db = lab.db();
      const { clock, limit, fire } = manualTimeout(60_000);
      await withScope({ clock: { ...clock, now: () => 0 }, timeout: limit }, async () => {
        await send(db, note(1));
        fire();
        await send(db, note(2));
      });
      expect(await lab.notes()).toEqual([1, 2]);
    });
  });

  test('a transaction whose callback left a POST in doubt is not rerun', async () => {
    const server = await serve(answer(500));
    const fetch = createFetch();
    lab.strike('INSERT', 'cut before');
    const call = lab.db().transaction(async (client) => {
      await fetch(server.url, { method: 'POST' });
      await client.query(note(1));
    });
    expect(await ending(call)).toBe('unsafe after 1');
    expect([server.received.length, await lab.notes()]).toEqual([1, []]);
  });

  test('a connection opened inside a scope serves calls outside it', async () => {
    const db = lab.db({}, lab.pool(1));
    const { clock, limit, fire } = manualTimeout(60_000);
    const operation = () => db.query('SELECT 1').then(fire).then(never);
    await failureOf(retry(operation, { clock, attemptTimeout: limit, maxAttempts: 1 }));
    await db.transaction((client) => client.query(note(1)));
    expect(await lab.notes()).toEqual([1]);
  });

  test('stopRetrying ends a backoff, and lets a running transaction commit', async () => {
    const onRetry = vi.fn();
    const db = lab.db({ baseDelay: 30_000, minDelay: 30_000, onRetry });
    lab.strike('INSERT', 'cut before');
    const waiting = ending(db.transaction((client) => client.query(note(1))));
    await waitFor('the backoff', () => onRetry.mock.calls.length);
    const gate = deferred();
    const running = db.transaction((client) => gate.promise.then(() => client.query(note(2))));
    const stopped = db.stopRetrying();
    expect(await waiting).toBe('stopped after 1');
    gate.resolve();
    await stopped;
    expect(db.stats()).toEqual({ calls: 2, retries: 0, gaveUp: 1, inFlight: 0, queued: 0 });
    await running;
    expect(await lab.notes()).toEqual([2]);
  });
});
