// One suite that every ORM has to pass.
import { PrismaPg } from '@prisma/adapter-pg';
import { retry, retryInfo } from 'dasi';
import * as dasiMysql from 'dasi/mysql';
import * as dasiPostgres from 'dasi/postgres';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { freePort, waitFor } from '../support/process.ts';
import {
  deadlock,
  deferred,
  ENGINES,
  failureOf,
  manualTimeout,
  note,
  POSTGRES,
  useDatabase,
} from './engines.ts';
import { ORMS } from './orms.ts';
import { PrismaClient } from './prisma/generated/client.ts';

const ON_MARIADB = ['Drizzle', 'Kysely', 'Knex', 'Sequelize', 'TypeORM'];
const CREDIT = 'UPDATE accounts SET balance = balance + 1';
const CONFLICT = "DO $$BEGIN RAISE 'conflict' USING errcode = '40001'; END$$";

// Sequelize warns of each connection that it drops.
vi.spyOn(console, 'warn').mockImplementation(() => {});

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);
  const isPostgres = engine === POSTGRES;
  const { wrapTransaction, CommitUnknownError } = isPostgres ? dasiPostgres : dasiMysql;
  const url = () => lab.server.url.replace(lab.server.port, lab.proxy.port);

  /** Makes the next COMMIT that follows a note fail with `state`. */
  async function failNextCommit(state) {
    await lab.sql(`DROP SEQUENCE IF EXISTS commits; CREATE SEQUENCE commits;
      CREATE OR REPLACE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        IF nextval('commits') = 1 THEN RAISE 'no' USING errcode = '${state}'; END IF; RETURN NULL;
      END$$;
      CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON notes INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION fail()`);
  }

  describe.each(isPostgres ? Object.keys(ORMS) : ON_MARIADB)('%s', (name) => {
    const COMMIT = /Drizzle|Kysely|postgres/.test(name) ? 'commit' : 'COMMIT';
    let orm: Awaited<ReturnType<typeof ORMS.Prisma>>;
    let transaction: ReturnType<typeof wrapTransaction>;
    let write: ReturnType<typeof vi.fn>;
    beforeEach(async () => {
      orm = await ORMS[name](url());
      transaction = wrapTransaction(orm.run, { baseDelay: 5 });
      write = vi.fn(async (tx) => {
        await orm.send(tx, note(1));
        return ['done'];
      });
      return () => orm.close();
    });
    const outcome = async () => [write.mock.calls.length, await lab.notes()];
    const isObserved = !/Prisma|postgres/.test(name);
    const asDatabase = () => ({
      transaction: (work) => transaction((tx) => work({ query: (text) => orm.send(tx, text) })),
    });

    test('commits, and gives the value', async () => {
      expect(await transaction(write)).toEqual(['done']);
      expect(await outcome()).toEqual([1, [1]]);
    });

    test('reruns the victim of a deadlock', async () => {
      const { runs, errors } = await deadlock(asDatabase(), (client, text) => client.query(text));
      expect([runs > 2, errors, await lab.notes()]).toEqual([true, [], [1, 2]]);
    });

    test.each(['cut before', 'cut after'])('reruns after a link %s a statement', async (fault) => {
      lab.strike('INSERT INTO notes', fault);
      await transaction(write);
      expect(await outcome()).toEqual([2, [1]]);
    });

    test('waits out a server that cannot be reached', async () => {
      lab.proxy.target = await freePort();
      lab.proxy.cutAll();
      // Drizzle never gives back a client whose BEGIN fails, so let the pool hear of the cut.
      await new Promise((resolve) => setTimeout(resolve, 50));
      const onRetry = () => {
        lab.proxy.target = lab.server.port;
      };
      const call = transaction(write, { onRetry });
      // postgres.js reconnects by itself.
      if (name.startsWith('postgres')) setTimeout(onRetry, 100);
      await call;
      expect(await outcome()).toEqual([1, [1]]);
    });

    test('reruns after a link cut between two statements', async () => {
      await transaction(async (tx, { attempt }) => {
        await write(tx);
        if (attempt === 1) lab.proxy.cutAll();
        await new Promise((resolve) => setTimeout(resolve, 100));
        await orm.send(tx, note(2));
      });
      expect(await outcome()).toEqual([2, [1, 2]]);
    });

    test.each([
      ['cut before', []],
      ['cut after', [1]],
    ])('reports a link %s COMMIT as unknown, to outer calls too', async (fault, notes) => {
      const call = () =>
        transaction(async (tx) => {
          await write(tx);
          lab.strike(COMMIT, fault);
        });
      const error = await failureOf(retry(call, { shouldRetry: () => true }));
      expect(error).toBeInstanceOf(CommitUnknownError);
      expect([retryInfo(error).reason, await outcome()]).toEqual(['unsafe', [1, notes]]);
    });

    test.each([
      new Error('mine'),
      Object.assign(new Error('another service'), { code: 'ECONNRESET' }),
    ])("throws the callback's own %s", async (mine) => {
      const error = await failureOf(
        transaction((tx) => write(tx).then(() => Promise.reject(mine))),
      );
      expect(error).toBe(mine);
      expect([retryInfo(error).reason, await outcome()]).toEqual(['permanent', [1, []]]);
    });

    test('never commits a callback that has timed out, nor what it sends later', async () => {
      const { clock, limit, fire } = manualTimeout(200_000);
      const [resume, ended] = [deferred(), deferred()];
      await transaction(
        async (tx, { attempt }) => {
          await orm.send(tx, note(attempt));
          if (attempt > 1) return;
          fire();
          await resume.promise;
          await (async () => await orm.send(tx, note(3)))().finally(ended.resolve);
        },
        { clock, attemptTimeout: limit },
      );
      resume.resolve();
      await ended.promise;
      const open = isPostgres
        ? "SELECT FROM pg_stat_activity WHERE state LIKE 'idle in%'"
        : 'SELECT 1 FROM information_schema.innodb_trx';
      // InnoDB refreshes that table only after 100 ms without a reader.
      const isClosed = () =>
        new Promise((resolve) => setTimeout(resolve, 110)).then(() => lab.sql(open));
      await waitFor('the rollback', async () => !(await isClosed()).length);
      expect(await lab.notes()).toEqual([2]);
    });

    if (isObserved) {
      test('reruns a deadlock that the callback swallows, and commits nothing after it', async () => {
        const { errors } = await deadlock(asDatabase(), async (client, text, id) => {
          await client.query(text).then(null, () => {});
          await client.query(note(10 + id)).then(null, () => {});
        });
        expect([errors, await lab.notes()]).toEqual([[], [1, 2, 11, 12]]);
      });

      test('never repeats a statement that was sent alongside a deadlocked one', async () => {
        const { errors } = await deadlock(asDatabase(), (client, text, id) =>
          Promise.all([client.query(text), client.query(note(10 + id))]),
        );
        // mysql2 has it in its queue by then, and MySQL commits it by itself.
        const escapes = !isPostgres && name !== 'Kysely';
        expect(errors.map((error) => error.name)).toEqual(escapes ? ['CommitUnknownError'] : []);
        expect((await lab.notes()).filter((id) => id > 10)).toEqual([11, 12]);
      });

      test('does not rerun a callback that has committed by hand', async () => {
        const call = transaction(async (tx) => {
          await write(tx);
          await orm.send(tx, 'COMMIT');
          lab.strike('UPDATE accounts', 'cut before');
          await orm.send(tx, CREDIT);
        });
        expect(await failureOf(call)).toBeInstanceOf(CommitUnknownError);
        expect(await outcome()).toEqual([1, [1]]);
      });

      test('commits after a failure that a savepoint has undone', async () => {
        await transaction(async (tx) => {
          await orm.send(tx, 'SAVEPOINT a');
          await orm.send(tx, 'nonsense').then(null, () => orm.send(tx, 'ROLLBACK TO SAVEPOINT a'));
          await write(tx);
        });
        expect(await outcome()).toEqual([1, [1]]);
      });
    }

    if (!isPostgres) return;

    test('reruns a conflict at COMMIT', async () => {
      await failNextCommit('40001');
      await transaction(write);
      expect(await outcome()).toEqual([2, [1]]);
    });

    test('reports a refused COMMIT as permanent', async () => {
      await failNextCommit('23505');
      expect(retryInfo(await failureOf(transaction(write))).reason).toBe('permanent');
      expect(await outcome()).toEqual([1, []]);
    });

    test('does not rerun over a conflict that follows the commit', async () => {
      const withHook = wrapTransaction(async (work) => {
        await orm.run(work);
        await orm.run(async (tx) => await orm.send(tx, CONFLICT));
      });
      expect(retryInfo(await failureOf(withHook(write))).reason).toBe('unsafe');
      expect(await outcome()).toEqual([1, [1]]);
    });

    test('does as the manual says when the callback swallows a failed statement', async () => {
      const call = transaction(async (tx) => {
        await write(tx);
        await orm.send(tx, 'nonsense').then(null, () => {});
      });
      const [{ status, reason }] = await Promise.allSettled([call]);
      expect(status).toBe(name === 'Prisma' ? 'fulfilled' : 'rejected');
      if (isObserved)
        expect([reason.name, reason.cause.code]).toEqual(['RolledBackError', '42601']);
      expect(await outcome()).toEqual([1, []]);
    });

    describe.each(['40001', '23505'])(
      "when a later transaction's COMMIT fails with %s",
      (state) => {
        const credit = async (tx) => await orm.send(tx, CREDIT);
        const later = () => orm.run(write);
        async function expectNoRerun(run) {
          await failNextCommit(state);
          expect(await failureOf(wrapTransaction(run)(credit))).toBeInstanceOf(CommitUnknownError);
          expect(await lab.sql('SELECT DISTINCT balance FROM accounts')).toEqual([{ balance: 1 }]);
          expect(await outcome()).toEqual([1, []]);
        }

        test('does not rerun, if the function given runs it', () =>
          expectNoRerun((work) => orm.run(work).then(later)));

        if (!/Sequelize|TypeORM/.test(name)) return;

        test('does not rerun, if a hook runs it', () =>
          expectNoRerun((work) =>
            orm.run((tx) => {
              orm.afterCommit(tx, later);
              return work(tx);
            }),
          ));

        if (name !== 'TypeORM') return;

        test('does not rerun, if a subscriber runs it on the same connection', () =>
          expectNoRerun((work) =>
            orm.run((manager) => {
              orm.afterCommit(manager, () => manager.transaction(write));
              return work(manager);
            }),
          ));
      },
    );
  });

  if (!isPostgres) return;

  test.each([
    ['its own', note(1), 'SELECT', 2],
    ["a later transaction's", CREDIT, note(1), 1],
  ])('a hand-written transaction meets a conflict at %s COMMIT', async (_, first, second, runs) => {
    await failNextCommit('40001');
    const client = await lab.pool().connect();
    const commit = async (work) => {
      await client.query('BEGIN');
      await work(client);
      await client.query('COMMIT');
    };
    const work = vi.fn(() => client.query(first));
    const run = (own) => commit(own).then(() => commit(() => client.query(second)));
    const [{ status }] = await Promise.allSettled([wrapTransaction(run)(work)]);
    client.release();
    expect([status, work.mock.calls.length]).toEqual([runs > 1 ? 'fulfilled' : 'rejected', runs]);
  });

  describe("Prisma's models", () => {
    function wrapPrisma(options) {
      const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url() }) });
      onTestFinished(() => prisma.$disconnect());
      return wrapTransaction((work) => prisma.$transaction(work, { maxWait: 60_000, ...options }), {
        totalTimeout: 200_000,
      });
    }

    test('lose no update under serializable', async () => {
      const transaction = wrapPrisma({ isolationLevel: 'Serializable', timeout: 60_000 });
      const credit = async (tx) => {
        const { balance } = await tx.accounts.findUnique({ where: { id: 1 } });
        await tx.accounts.update({ where: { id: 1 }, data: { balance: balance + 1 } });
      };
      await Promise.all(Array.from({ length: 20 }, () => transaction(credit)));
      expect(await lab.sql('SELECT max(balance) FROM accounts')).toEqual([{ max: 20 }]);
      expect(transaction.stats().retries).toBeGreaterThan(0);
    });

    test("are not in doubt once Prisma's own timeout has rolled them back", async () => {
      const rollback = lab.strike('ROLLBACK', (pass) => pass());
      const call = wrapPrisma({ timeout: 50 })(() => rollback);
      const error = await failureOf(call);
      expect([error.code, retryInfo(error).reason]).toEqual(['P2028', 'permanent']);
    });
  });
});
