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

    test('commits, and gives the value', async () => {
      expect(await transaction(write)).toEqual(['done']);
      expect(await outcome()).toEqual([1, [1]]);
    });

    test('reruns the victim of a deadlock', async () => {
      const db = {
        transaction: (work) => transaction((tx) => work({ query: (text) => orm.send(tx, text) })),
      };
      const { runs, errors } = await deadlock(db, (client, text) => client.query(text));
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
      const [{ status }] = await Promise.allSettled([call]);
      expect(status).toBe(/postgres|Kysely/.test(name) ? 'rejected' : 'fulfilled');
      expect(await outcome()).toEqual([1, []]);
    });

    if (name !== 'Sequelize') return;

    test("does not rerun over the COMMIT of a hook's own transaction", async () => {
      await failNextCommit('40001');
      const call = transaction(async (tx) => {
        await orm.send(tx, 'UPDATE accounts SET balance = balance + 1');
        tx.afterCommit(() => orm.run(write));
      });
      expect(retryInfo(await failureOf(call)).reason).toBe('unsafe');
      expect(await lab.sql('SELECT DISTINCT balance FROM accounts')).toEqual([{ balance: 1 }]);
    });
  });

  if (!isPostgres) return;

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
