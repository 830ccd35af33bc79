import { permanent, retry, retryInfo, TimeoutError } from 'dasi';
import { CommitUnknownError } from 'dasi/postgres';
import { describe, expect, test, vi } from 'vitest';
import { freePort, waitFor } from '../support/process.ts';
import {
  deadlock,
  deferred,
  ENGINES,
  failureOf,
  manualTimeout,
  never,
  note,
  POSTGRES,
  useDatabase,
} from './engines.ts';

const CONTROL = ['BEGIN', 'COMMIT', 'ROLLBACK', '/* x */ commit', 'SELECT 1; COMMIT'];

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);
  const canAsk = engine === POSTGRES;
  const write = (id = 1) =>
    vi.fn(async (client) => {
      await client.query(note(id));
      return 'done';
    });

  describe('a transaction', () => {
    test('commits, returns the value and reuses its connection', async () => {
      const pool = lab.pool();
      const db = lab.db({}, pool);
      expect(await db.transaction(write(1))).toBe('done');
      expect(await db.transaction((_, { attempt }) => attempt)).toBe(1);
      expect(await lab.notes()).toEqual([1]);
      expect(engine.size(pool)).toBe(1);
      expect(db.stats()).toMatchObject({ calls: 2, retries: 0, inFlight: 0 });
    });

    test.each([
      new Error('no funds'),
      Object.assign(new Error('another service'), { code: 'ECONNRESET' }),
      new TimeoutError('some other call'),
      'a string',
      undefined,
    ])("rolls back and throws the callback's %s at once", async (error) => {
      const pool = lab.pool();
      const callback = vi.fn(async (client) => {
        await client.query(note(1));
        throw error;
      });
      await expect(lab.db({}, pool).transaction(callback)).rejects.toBe(error);
      expect(callback).toHaveBeenCalledOnce();
      expect(engine.size(pool)).toBe(1);
      expect(engine.rows(await pool.query('SELECT id FROM notes'))).toEqual([]);
    });

    test("throws a statement's error at once, with the caller in its stack", async () => {
      async function openAccount(client) {
        await client.query('INSERT INTO accounts VALUES (1, 0)');
      }
      const error = await failureOf(lab.db().transaction(openAccount));
      expect(error.code).toBe(engine.duplicateKey);
      expect(error.stack).toContain('openAccount');
      expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
    });

    test('honours permanent() and shouldRetry', async () => {
      const mine = new Error('mine');
      const db = lab.db({ shouldRetry: () => true });
      await db.transaction(async (client, { attempt }) => {
        await client.query(note(attempt));
        if (attempt < 3) throw mine;
      });
      await expect(db.transaction(() => Promise.reject(permanent(mine)))).rejects.toBe(mine);
      expect(await lab.notes()).toEqual([3]);
    });

    test('has its isolation level, and passes it on to no other', async () => {
      const db = lab.db({}, lab.pool(1));
      const seesOthersWrite = (options) =>
        db.transaction(async (client) => {
          const count = async () => engine.rows(await client.query('SELECT id FROM notes')).length;
          const before = await count();
          await lab.sql(note(1));
          return (await count()) > before;
        }, options);
      const usual = await seesOthersWrite({});
      expect(await seesOthersWrite({ isolation: 'repeatable read' })).toBe(false);
      expect(await seesOthersWrite({})).toBe(usual);
      expect(await seesOthersWrite({ isolation: 'read committed' })).toBe(true);
      expect(await seesOthersWrite({})).toBe(usual);
    });

    test('that is read-only refuses a write, without taking it for a failover', async () => {
      const callback = write();
      await expect(lab.db().transaction(callback, { readOnly: true })).rejects.toThrow(
        /read.only/i,
      );
      expect(callback).toHaveBeenCalledOnce();
    });

    test('may use savepoints, from its first statement on', async () => {
      await lab.db().transaction(async (client) => {
        await client.query('SAVEPOINT mine');
        await client.query(note(1));
        await client.query('INSERT INTO accounts VALUES (1, 0)').catch(() => {});
        await client.query('ROLLBACK TO SAVEPOINT mine');
        await client.query(note(2));
      });
      expect(await lab.notes()).toEqual([2]);
    });

    test('refuses bad input before it connects', async () => {
      const pool = lab.pool();
      const db = lab.db({}, pool);
      const run = (options) => db.transaction(() => {}, options);
      await expect(run({ isolation: 'serializable; DROP TABLE notes' })).rejects.toThrow(
        /isolation must be/,
      );
      await expect(run({ until: () => false })).rejects.toThrow(/until/);
      await expect(run({ idempotent: 'yes' })).rejects.toThrow(/idempotent must be a boolean/);
      await expect(db.transaction('SELECT 1')).rejects.toThrow(/callback must be a function/);
      await expect(db.query(42)).rejects.toThrow(/statement must be/);
      expect(() => lab.db({ readOnly: true })).toThrow(/unknown option readOnly/);
      expect(() => engine.wrapPool({})).toThrow(/the pool must be/);
      expect(engine.size(pool)).toBe(0);
    });
  });

  describe('a deadlock', () => {
    test.each([
      ['is thrown', (client, sql) => client.query(sql)],
      [
        'lies two causes deep',
        (client, sql) =>
          client.query(sql).catch((cause) => {
            throw new Error('repository', { cause: new Error('ORM', { cause }) });
          }),
      ],
      ['is swallowed', (client, sql) => client.query(sql).catch(() => {})],
      [
        'is swallowed, and more statements follow',
        async (client, sql) => {
          await client.query(sql).catch(() => client.query(note(99)));
        },
      ],
      [
        'is swallowed, as are the statements that follow',
        (client, sql) => client.query(sql).catch(() => client.query(note(99)).catch(() => {})),
      ],
      ['strikes a statement that nobody awaits', (client, sql) => void client.query(sql)],
      [
        'strikes one that nobody awaits, while the callback goes on',
        (client, sql) => void client.query(sql) ?? client.query('SELECT 1'),
      ],
    ])('reruns the whole callback when it %s', async (_, second) => {
      const { runs, errors } = await deadlock(lab.db(), second);
      expect(errors).toEqual([]);
      expect(runs).toBeGreaterThan(2);
      expect(await lab.notes()).toEqual([1, 2]);
      expect(await lab.sql('SELECT balance FROM accounts')).toEqual([
        { balance: 2 },
        { balance: 2 },
      ]);
    });

    test('does not let a statement queued behind it commit by itself', async () => {
      await deadlock(lab.db(), (client, sql, id) =>
        Promise.all([client.query(sql), client.query(note(10 + id))]),
      );
      expect(await lab.notes()).toEqual([1, 2, 11, 12]);
    });

    test('is retried quickly, and does not trip the breaker', async () => {
      const onRetry = vi.fn();
      const breaker = { minimumCalls: 1, failureRate: 0.1 };
      const db = engine.wrapPool(lab.pool(), { onRetry, breaker, jitter: 'none' });
      const { errors } = await deadlock(db, (client, sql) => client.query(sql));
      expect(errors).toEqual([]);
      expect(onRetry.mock.calls[0][0].delay).toBe(25);
    });

    test("follows the caller's own baseDelay", async () => {
      const onRetry = vi.fn();
      const db = lab.db({ onRetry, baseDelay: 33, jitter: 'none' });
      await deadlock(db, (client, sql) => client.query(sql));
      expect(onRetry.mock.calls[0][0].delay).toBe(33);
    });
  });

  describe("the callback's client", () => {
    test.each(CONTROL)('refuses %s, and does not commit if that is swallowed', async (sql) => {
      const call = lab.db().transaction(async (client) => {
        await client.query(note(1));
        await client.query(sql).catch(() => {});
      });
      await expect(call).rejects.toThrow(/must not begin or end a transaction/);
      expect(await lab.notes()).toEqual([]);
    });

    test('refuses what is not a statement', async () => {
      const call = lab.db().transaction((client) => client.query(undefined));
      await expect(call).rejects.toThrow(/statement must be/);
    });

    test.each([
      ['itself', (client) => client],
      ['through a chained call', (client) => client.on('notice', () => {})],
    ])('refuses statements once its transaction has ended, if kept %s', async (_, keep) => {
      const client = await lab.db().transaction(keep);
      await expect(client.query(note(1))).rejects.toThrow(/has ended/);
      expect(await lab.notes()).toEqual([]);
    });

    test('cannot be released or closed', async () => {
      const pool = lab.pool();
      await lab.db({}, pool).transaction(async (client) => {
        client.release();
        expect(engine.borrowed(pool)).toBe(1);
        expect(() => client.end()).toThrow(/end cannot be used/);
      });
    });

    test('has statements that nobody awaits committed with the rest', async () => {
      await lab.db().transaction((client) => {
        for (const id of [1, 2, 3]) client.query(note(id));
      });
      expect(await lab.notes()).toEqual([1, 2, 3]);
    });

    test('fails the transaction if a statement that nobody awaits fails', async () => {
      const call = lab.db().transaction((client) => {
        client.query(note(1));
        client.query('INSERT INTO accounts VALUES (1, 0)');
        client.query(note(2));
      });
      await expect(call).rejects.toMatchObject({ code: engine.duplicateKey });
      expect(await lab.notes()).toEqual([]);
    });

    test('does so too if it fails while the callback is still running', async () => {
      const call = lab.db().transaction(async (client) => {
        await client.query(note(1));
        client.query('INSERT INTO accounts VALUES (1, 0)');
        await client.query(note(2)).catch(() => {});
      });
      await expect(call).rejects.toMatchObject({ code: engine.duplicateKey });
      expect(await lab.notes()).toEqual([]);
    });

    test('leaves a failure to a callback that gets round to it late', async () => {
      await lab.db().transaction(async (client) => {
        await client.query('SAVEPOINT mine');
        const duplicate = client.query('INSERT INTO accounts VALUES (1, 0)');
        await client.query('ROLLBACK TO SAVEPOINT mine');
        await duplicate.catch(() => client.query(note(1)));
      });
      expect(await lab.notes()).toEqual([1]);
    });

    test('crashes nothing over a refusal that nobody awaits', async () => {
      const call = lab.db().transaction((client) => {
        client.query('COMMIT');
        client.query(note(1));
      });
      await expect(call).rejects.toThrow(/must not begin or end/);
    });

    test('does not commit the first half of work that nobody awaits', async () => {
      const call = lab.db().transaction((client) => {
        (async () => {
          await client.query(note(1));
          await client.query(note(2));
        })().catch(() => {});
      });
      await expect(call).rejects.toThrow(/await every statement/);
      expect(await lab.notes()).toEqual([]);
    });
  });

  describe('before COMMIT', () => {
    test.each(['cut before', 'cut after'])('a link %s a statement reruns it', async (fault) => {
      const onRetry = vi.fn();
      lab.strike('INSERT', fault);
      await engine.wrapPool(lab.pool(), { onRetry, jitter: 'none' }).transaction(write());
      expect(onRetry.mock.calls.map(([{ delay }]) => delay)).toEqual([200]);
      expect(await lab.notes()).toEqual([1]);
    });

    test('a server that is not there yet is waited for', async () => {
      const pool = engine.createPool({ ...lab.server.config, port: await freePort() }, 1);
      const callback = write();
      const error = await failureOf(lab.db({ maxAttempts: 3 }, pool).transaction(callback));
      expect(error.code).toBe('ECONNREFUSED');
      expect(retryInfo(error)).toMatchObject({ reason: 'exhausted', attempts: 3 });
      expect(callback).not.toHaveBeenCalled();
      await pool.end();
    });

    test('a two-minute failover outlasts the defaults, but not the documented setting', async () => {
      const nowhere = await freePort();
      function duringOutage(options) {
        let now = 0;
        lab.proxy.target = nowhere;
        // Jumps over each wait between attempts, and lets no longer limit fire.
        const clock = {
          now: () => now,
          schedule(callback, delay) {
            if (delay > 10_000) return () => {};
            const timer = setTimeout(() => {
              now += delay;
              if (now >= 120_000) lab.proxy.target = lab.server.port;
              callback();
            });
            return () => clearTimeout(timer);
          },
        };
        return engine.wrapPool(lab.pool(), { ...options, clock }).transaction(write());
      }
      await failureOf(duringOutage({}));
      expect(await duringOutage({ totalTimeout: 180_000 })).toBe('done');
    });

    test('a database that does not exist is not waited for', async () => {
      const db = lab.db({}, lab.pool(1, { database: 'missing' }));
      const error = await failureOf(db.transaction(write()));
      expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
    });

    test('a server that dies under idle clients, borrowed or not, crashes nothing', async () => {
      const pool = lab.pool();
      const db = lab.db({}, pool);
      await Promise.all([db.query('SELECT 1'), db.query('SELECT 1')]);
      await db.transaction(async (client, { attempt }) => {
        await client.query(note(attempt));
        if (attempt > 1) return;
        await lab.server.kill();
        await waitFor('the pool to notice', () => !engine.size(pool));
        await lab.server.start();
      });
      expect(await lab.notes()).toEqual([2]);
    });

    test('a session that the server ends is replaced', async () => {
      await lab.db().transaction(async (client, { attempt }) => {
        const [{ id }] = engine.rows(await client.query(engine.sessionId));
        await client.query(note(attempt));
        if (attempt === 1) await client.query(engine.kill(id));
      });
      expect(await lab.notes()).toEqual([2]);
    });

    test('a connection left read-only is destroyed, and the work retried', async () => {
      const pool = lab.pool(1);
      const db = lab.db({}, pool);
      await pool.query(engine.makeReadOnly);
      await db.transaction(write(1));
      await pool.query(engine.makeReadOnly);
      await db.query(note(2));
      expect(await lab.notes()).toEqual([1, 2]);
      expect(db.stats().retries).toBe(2);
    });

    test.each(['cut before', 'swallow'])(
      'a ROLLBACK that meets "%s" keeps the first error and costs the client',
      async (fault) => {
        const pool = lab.pool();
        const mine = new Error('mine');
        const timeout = manualTimeout(5000);
        const struck = lab.strike('ROLLBACK', fault);
        const call = lab.db({ clock: timeout.clock }, pool).transaction(async (client) => {
          await client.query(note(1));
          throw mine;
        });
        if (fault === 'swallow') struck.then(timeout.fire);
        await expect(call).rejects.toBe(mine);
        expect(engine.size(pool)).toBe(0);
        expect(await lab.notes()).toEqual([]);
      },
    );

    test('a callback that outlives attemptTimeout can touch nothing', async () => {
      const { clock, limit, fire } = manualTimeout(99_000);
      const wake = deferred();
      const late = deferred();
      const db = lab.db({ clock, attemptTimeout: limit }, lab.pool(1));
      await db.transaction(async (client, { attempt, signal }) => {
        await client.query(note(attempt));
        if (attempt === 1) {
          fire();
          await wake.promise;
          late.resolve([signal.aborted, await failureOf(client.query(note(99)))]);
        } else {
          wake.resolve();
          await late.promise;
        }
      });
      expect(await late.promise).toEqual([true, expect.any(Error)]);
      expect(await lab.notes()).toEqual([2]);
    });

    test('attemptTimeout frees an attempt whose link has gone silent', async () => {
      const { clock, limit, fire } = manualTimeout(99_000);
      lab.strike('INSERT', 'mute').then(fire);
      await lab.db({ clock, attemptTimeout: limit }, lab.pool(1)).transaction(write());
      expect(await lab.notes()).toEqual([1]);
    });

    test('totalTimeout ends a callback that hangs', async () => {
      const call = lab.db({ totalTimeout: 200 }).transaction(async (client) => {
        await client.query(note(1));
        await never();
      });
      expect(retryInfo(await failureOf(call)).reason).toBe('timeout');
      expect(await lab.notes()).toEqual([]);
    });

    test('an abort rolls back, even if the callback ignores it', async () => {
      const controller = new AbortController();
      const call = lab.db({ signal: controller.signal }).transaction(async (client) => {
        await client.query(note(1));
        controller.abort('stop');
      });
      await expect(call).rejects.toBe('stop');
      expect(await lab.notes()).toEqual([]);
    });

    test('an abort ends the wait for a client, and leaks none', async () => {
      const pool = lab.pool(1);
      const db = lab.db({}, pool);
      const callback = write();
      await db.transaction(async () => {
        const controller = new AbortController();
        const call = db.transaction(callback, { signal: controller.signal });
        controller.abort('stop');
        await expect(call).rejects.toBe('stop');
      });
      await db.query('SELECT 1');
      expect(callback).not.toHaveBeenCalled();
    });
  });

  describe('once COMMIT is sent', () => {
    /** PostgreSQL must end up applied once. MariaDB cannot know, and must not try again. */
    async function expectOnce(call, callback, didArrive) {
      if (canAsk) {
        expect(await call).toBe('done');
      } else {
        const error = await failureOf(call);
        expect(error).toBeInstanceOf(CommitUnknownError);
        expect(retryInfo(error).reason).toBe('unsafe');
      }
      expect(callback).toHaveBeenCalledTimes(canAsk && !didArrive ? 2 : 1);
      expect(await lab.notes()).toEqual(canAsk || didArrive ? [1] : []);
    }

    test.each([
      ['cut before', false],
      ['cut after', true],
    ])('a link %s it applies the work at most once, whoever wants more', async (fault, arrived) => {
      const eager = { shouldRetry: () => true, fallback: () => 'fallback', baseDelay: 1 };
      const db = lab.db(eager, lab.pool(1));
      const callback = write();
      lab.strike('COMMIT', fault);
      const wrapped = () =>
        db.transaction(callback).catch((cause) => Promise.reject(new Error('wrapped', { cause })));
      const call = retry(wrapped, { ...eager, retryNested: true });
      await expectOnce(
        call.catch((error) => Promise.reject(error.cause)),
        callback,
        arrived,
      );
    });

    test.each([
      ['swallow', false],
      ['mute', true],
    ])('attemptTimeout on a link that does "%s" causes no blind rerun', async (fault, arrived) => {
      const { clock, limit, fire } = manualTimeout(99_000);
      const callback = write();
      lab.strike('COMMIT', fault).then(fire);
      const call = lab.db({ clock, attemptTimeout: limit }).transaction(callback);
      await expectOnce(call, callback, arrived);
    });

    test.each(['attemptTimeout', 'totalTimeout', 'signal'])(
      '%s still lets a slow answer count',
      async (option) => {
        const { clock, limit, fire } = manualTimeout(99_000);
        const controller = new AbortController();
        lab.strike('COMMIT', (passOn) => {
          if (option === 'signal') controller.abort();
          else fire();
          setTimeout(passOn, 20);
        });
        const options = { clock, [option]: option === 'signal' ? controller.signal : limit };
        expect(await lab.db(options).transaction(write())).toBe('done');
        expect(await lab.notes()).toEqual([1]);
      },
    );

    test('an abort never hides that it may have committed, whatever its reason', async () => {
      const controller = new AbortController();
      const conflict = Object.assign(new Error('from a sibling'), { code: '40001', errno: 1213 });
      const callback = write();
      lab.strike('COMMIT', 'mute').then(() => controller.abort(conflict));
      await expectOnce(lab.db({ signal: controller.signal }).transaction(callback), callback, true);
    });

    test("an outer retry's attemptTimeout does not run it again", async () => {
      const { clock, limit, fire } = manualTimeout(99_000);
      const db = lab.db();
      const callback = write();
      lab.strike('COMMIT', (passOn) => {
        fire();
        passOn();
      });
      const call = retry(({ signal }) => db.transaction(callback, { signal }), {
        clock,
        attemptTimeout: limit,
      });
      expect(retryInfo(await failureOf(call))).toMatchObject({ reason: 'unsafe', attempts: 1 });
      expect(await lab.notes()).toEqual([1]);
    });

    test('a read-only transaction is simply run again', async () => {
      lab.strike('COMMIT', 'cut after');
      const callback = async (client, { attempt }) => client.query('SELECT 1').then(() => attempt);
      expect(await lab.db().transaction(callback, { readOnly: true })).toBe(2);
    });
  });

  describe('query', () => {
    test("gives what the driver's does", async () => {
      const sql = `SELECT balance FROM accounts WHERE id = ${canAsk ? '$1' : '?'}`;
      expect(engine.rows(await lab.db().query(sql, [1]))).toEqual([{ balance: 0 }]);
    });

    test('is not repeated when it may have run, whoever wants more', async () => {
      const eager = { shouldRetry: () => true, fallback: () => 'fallback', baseDelay: 1 };
      const db = lab.db(eager);
      lab.strike('INSERT', 'cut after');
      const call = retry(() => db.query(note(1)), { ...eager, retryNested: true });
      expect(retryInfo(await failureOf(call)).reason).toBe('unsafe');
      expect(await lab.notes()).toEqual([1]);
    });

    test.each(['its own', 'an outer'])('is not repeated after %s timeout', async (whose) => {
      const { clock, limit, fire } = manualTimeout(99_000);
      const timed = { clock, attemptTimeout: limit };
      const db = lab.db(whose === 'its own' ? timed : {});
      lab.strike('INSERT', 'mute').then(fire);
      const call = retry(
        ({ signal }) => db.query(note(1), [], { signal }),
        whose === 'its own' ? { retryNested: true } : timed,
      );
      const error = await failureOf(call);
      expect(error).toBeInstanceOf(TimeoutError);
      expect(retryInfo(error).reason).toBe('unsafe');
      expect(await lab.notes()).toEqual([1]);
    });

    test('is not repeated by an outer timeout that strikes during onGiveUp', async () => {
      const { clock, limit, fire } = manualTimeout(99_000);
      const db = lab.db({ onGiveUp: () => new Promise(setImmediate).then(fire) });
      lab.strike('INSERT', 'cut after');
      const timed = { clock, attemptTimeout: limit };
      await failureOf(retry(({ signal }) => db.query(note(1), [], { signal }), timed));
      expect(await lab.notes()).toEqual([1]);
    });

    test('is repeated if it is idempotent', async () => {
      const db = lab.db();
      lab.strike('UPDATE', 'cut after');
      await db.query('UPDATE accounts SET balance = 5', [], { idempotent: true });
      expect(db.stats().retries).toBe(1);
    });

    test('is retried when connecting fails', async () => {
      lab.proxy.target = await freePort();
      const db = lab.db({
        onRetry() {
          lab.proxy.target = lab.server.port;
        },
      });
      await db.query(note(1));
      expect(db.stats().retries).toBe(1);
      expect(await lab.notes()).toEqual([1]);
    });

    test('is retried when it times out waiting for a client', async () => {
      const free = deferred();
      const db = lab.db({}, lab.pool(1));
      const holder = db.transaction(() => free.promise);
      const { clock, limit, fire } = manualTimeout(99_000);
      const call = db.query(note(1), [], { clock, attemptTimeout: limit, onRetry: free.resolve });
      fire();
      await Promise.all([holder, call]);
      expect(await lab.notes()).toEqual([1]);
    });

    test('is retried after a lock timeout', async () => {
      const pool = lab.pool(1);
      await pool.query(canAsk ? 'SET lock_timeout = 10' : 'SET innodb_lock_wait_timeout = 0');
      const free = deferred();
      const credit = 'UPDATE accounts SET balance = balance + 1 WHERE id = 1';
      const db = lab.db({ onRetry: free.resolve, maxAttempts: 50 }, pool);
      let call: unknown;
      await lab.admin.transaction(async (client) => {
        await client.query(credit);
        call = db.query(credit);
        await free.promise;
      });
      await call;
      expect(await lab.sql('SELECT balance FROM accounts WHERE id = 1')).toEqual([{ balance: 2 }]);
    });

    test('throws a refusal at once, and not as unsafe', async () => {
      const error = await failureOf(lab.db().query('INSERT INTO accounts VALUES (1, 0)'));
      expect(retryInfo(error)).toMatchObject({ reason: 'permanent', attempts: 1 });
    });

    test.each(CONTROL)('refuses %s', async (sql) => {
      await expect(lab.db().query(sql)).rejects.toThrow(/use transaction/);
    });
  });
});
