import { retry, retryInfo } from 'dasi';
import { mysql, postgres } from 'dasi/providers';
import { Kysely, MysqlDialect, PostgresDialect, sql } from 'kysely';
import { describe, expect, test } from 'vitest';
import { kyselyOnMysql, kyselyOnPostgres } from '../../examples/support/kysely.ts';
import { runExample } from '../support/example.ts';
import { deadlock, ENGINES, failureOf, POSTGRES, useDatabase } from './engines.ts';

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);
  const isPostgres = engine === POSTGRES;
  const kyselyOn = isPostgres ? kyselyOnPostgres : kyselyOnMysql;
  const asClient = (trx) => ({ query: (text) => sql.raw(text).execute(trx) });
  const addNote = (trx) => trx.insertInto('notes').values({ id: 1 }).execute();

  describe('Kysely inside a transaction of ours', () => {
    test('is run again after a deadlock', async () => {
      const { runs, errors } = await deadlock(lab.db(), (client, text) =>
        asClient(kyselyOn(client)).query(text),
      );
      expect([runs > 2, errors, await lab.notes()]).toEqual([true, [], [1, 2]]);
    });

    test('is run again after a lost link, and gives its rows', async () => {
      lab.strike('insert', 'cut after');
      const db = lab.db();
      const rows = await db.transaction(async (client) => {
        const trx = kyselyOn(client);
        await addNote(trx);
        return trx.selectFrom('notes').selectAll().execute();
      });
      expect([rows, db.stats().retries]).toEqual([[{ id: 1 }], 1]);
    });

    test('can begin a transaction of its own', async () => {
      await lab.db().transaction((client) => kyselyOn(client).transaction().execute(addNote));
      expect(await lab.notes()).toEqual([1]);
    });
  });

  describe("the classifier around Kysely's own transaction", () => {
    function retrying() {
      const pool = lab.pool();
      if (isPostgres) pool.on('connect', (client) => client.on('error', () => {}));
      const dialect = isPostgres
        ? new PostgresDialect({ pool })
        : new MysqlDialect({ pool: pool.pool });
      const kysely = new Kysely({ dialect });
      const shouldRetry = isPostgres ? postgres : mysql;
      return (callback) => retry(() => kysely.transaction().execute(callback), { shouldRetry });
    }

    test('retries a deadlock', async () => {
      const transact = retrying();
      const db = { transaction: (callback) => transact((trx) => callback(asClient(trx))) };
      const { runs, errors } = await deadlock(db, (client, text) => client.query(text));
      expect([runs > 2, errors, await lab.notes()]).toEqual([true, [], [1, 2]]);
    });

    test('does not retry an unanswered COMMIT', async () => {
      lab.strike('commit', 'cut after');
      expect(retryInfo(await failureOf(retrying()(addNote))).reason).toBe('unsafe');
      expect(await lab.notes()).toEqual([1]);
    });
  });

  test.each(
    isPostgres
      ? [
          ['postgres', '5 people were told yes, and 5 have seats'],
          ['kysely', 'Handed out 1, 2, 3, 4, 5'],
        ]
      : [['mysql', 'The balances are 80 and 120']],
  )('examples/%s.ts', async (name, line) => {
    expect(await runExample(name, { DATABASE_URL: lab.server.url })).toContain(line);
  });
});
