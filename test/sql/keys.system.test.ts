import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { retry, retryInfo } from 'dasi';
import { CommitUnknownError, KeyReusedError } from 'dasi/postgres';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { freePort, waitFor } from '../support/process.ts';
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

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);
  const isPostgres = engine === POSTGRES;
  beforeEach(async () => void (await lab.sql('DROP TABLE IF EXISTS dasi_keys')));
  const write = (id = 1, result: unknown = 'done') =>
    vi.fn(async (client) => {
      await client.query(note(id));
      return result;
    });
  const expireAll = () => lab.sql("UPDATE dasi_keys SET expires_at = '2001-01-01'");
  const count = async () => Number((await lab.sql('SELECT count(*) AS n FROM dasi_keys'))[0].n);

  /** A database whose table exists, and whose first sweep is over. */
  async function warm(options?, pool = lab.pool()) {
    const db = lab.db(options, pool);
    await db.transaction(() => {}, { key: 'warm-up' });
    await waitFor('the sweep', () => !engine.borrowed(pool));
    return db;
  }

  test('every caller gets the first result, as JSON returns it', async () => {
    const result = { at: new Date(0), text: "é 🙂 \0 \ud800 \\ ' ? :a", gone: undefined };
    const json = JSON.parse(JSON.stringify(result));
    expect(await lab.db({}, lab.pool(1)).transaction(write(1, result), { key: 'a' })).toStrictEqual(
      json,
    );
    expect(await lab.db().transaction(write(2), { key: 'a' })).toStrictEqual(json);
    expect(await lab.notes()).toEqual([1]);
  });

  test.each([undefined, null, '', 0])('a result of %j is kept', async (result) => {
    const db = lab.db();
    for (const work of [() => result, write()])
      expect(await db.transaction(work, { key: 'a' })).toBe(result);
  });

  test("the pool's own settings for rows make no difference", async () => {
    const settings = isPostgres
      ? { types: { getTypeParser: () => () => 'spoilt' } }
      : { nestTables: true, namedPlaceholders: true, charset: 'latin1', typeCast: () => 'spoilt' };
    const db = lab.db({}, lab.pool(2, settings));
    for (const id of [1, 2]) expect(await db.transaction(write(id, '🙂'), { key: 'a' })).toBe('🙂');
    expect(await lab.notes()).toEqual([1]);
  });

  test('keys are compared exactly', async () => {
    const keys = [
      'a',
      'A',
      'a ',
      'á',
      ['a'],
      ['a', 'b'],
      ['a,b'],
      '["a"]',
      [1],
      ['1'],
      'x'.repeat(9999),
    ];
    const db = lab.db();
    for (const [id, key] of keys.entries()) await db.transaction(write(id), { key });
    expect(await lab.notes()).toEqual([...keys.keys()]);
  });

  test.each(['read committed', 'repeatable read', 'serializable'])(
    'concurrent calls under %s create the table and apply the work once',
    async (isolation) => {
      const calls = Array.from({ length: 8 }, (_, id) =>
        lab.db({ isolation }, lab.pool(1)).transaction(write(id, id), { key: 'a' }),
      );
      expect([...new Set(await Promise.all(calls))]).toEqual(await lab.notes());
    },
  );

  test('different keys do not conflict under serializable', async () => {
    const db = await warm({ isolation: 'serializable' }, lab.pool(10));
    await lab.sql(isPostgres ? 'ANALYZE dasi_keys' : 'ANALYZE TABLE dasi_keys');
    await Promise.all(
      Array.from({ length: 200 }, (_, id) => db.transaction(write(id), { key: [id] })),
    );
    expect(db.stats().retries).toBe(0);
  });

  test('a waiting call does the work if the first one fails', async () => {
    const db = await warm();
    const [began, fail] = [deferred(), deferred()];
    const first = db.transaction(
      () => began.resolve() ?? fail.promise.then(() => Promise.reject('no')),
      { key: 'a' },
    );
    await began.promise;
    const sent = lab.strike('dasi_keys', (pass) => pass());
    const second = db.transaction(write(2), { key: 'a' });
    fail.resolve();
    expect(await Promise.all([failureOf(first), second, sent])).toEqual(['no', 'done', undefined]);
    expect(await lab.notes()).toEqual([2]);
  });

  test('another fingerprint is refused, whatever the order of properties', async () => {
    const db = lab.db();
    const call = (fingerprint) => db.transaction(write(), { key: 'a', fingerprint });
    await call({ a: 1, b: { c: [1, 2], d: 2 } });
    await call({ b: { d: 2, c: [1, 2] }, a: 1 });
    for (const other of [{ a: 1, b: { c: [2, 1], d: 2 } }, undefined]) {
      const error = await failureOf(call(other));
      expect([error instanceof KeyReusedError, retryInfo(error).reason]).toEqual([
        true,
        'permanent',
      ]);
    }
    expect(await lab.notes()).toEqual([1]);
  });

  test('a result that cannot be stored rolls back, and leaves the key free', async () => {
    const db = lab.db();
    await expect(db.transaction(write(1, 1n), { key: 'a' })).rejects.toThrow('JSON');
    await db.transaction(write(2), { key: 'a' });
    expect(await lab.notes()).toEqual([2]);
  });

  test.each([
    [{ key: '' }, 'key must be'],
    [{ key: null }, 'key must be'],
    [{ key: ['tenant', undefined] }, 'key must be'],
    [{ key: 'a', keyTtl: 0 }, 'keyTtl must be'],
    [{ key: 'a', readOnly: true }, 'readOnly'],
    [{ key: 'a', fingerprint: new Map([[1, 2]]) }, 'fingerprint must be'],
  ])('%j is refused', async (options, words) => {
    await expect(lab.db().transaction(write(), options)).rejects.toThrow(words);
  });

  test.each(['cut before', 'cut after'])('a link %s COMMIT is settled', async (fault) => {
    const db = await warm();
    lab.strike('COMMIT', fault);
    const work = write();
    expect(await db.transaction(work, { key: 'a' })).toBe('done');
    expect([work.mock.calls.length, await lab.notes()]).toEqual([
      fault === 'cut after' ? 1 : 2,
      [1],
    ]);
  });

  test('a commit that cannot be settled in time says so, and skips the fallback', async () => {
    const db = await warm({}, lab.pool(1));
    const nowhere = await freePort();
    lab.strike('COMMIT', () => {
      lab.proxy.target = nowhere;
      lab.proxy.cutAll();
    });
    const options = { key: 'a', totalTimeout: 1500, maxAttempts: 2, fallback: () => 'fallback' };
    expect(await failureOf(db.transaction(write(), options))).toBeInstanceOf(CommitUnknownError);
    lab.proxy.target = lab.server.port;
    expect([await db.transaction(write(2), { key: 'a' }), await lab.notes()]).toEqual([
      'done',
      [1],
    ]);
  });

  test('is no write to an outer attempt that times out', async () => {
    const { clock, limit, fire } = manualTimeout(200_000);
    const db = lab.db();
    const operation = async ({ attempt }) => {
      await db.transaction(write(), { key: 'a' });
      return attempt > 1 ? attempt : (fire() ?? never());
    };
    expect(await retry(operation, { clock, attemptTimeout: limit })).toBe(2);
    expect(await lab.notes()).toEqual([1]);
  });

  test.each(['new', 'warm-up'])('a key adds two statements, new or expired: %s', async (key) => {
    const db = await warm({}, lab.pool(1));
    await expireAll();
    let requests = 0;
    lab.proxy.tamper = (chunk, direction, link) => {
      if (direction === 'request') requests++;
      link.forward(chunk);
    };
    await db.transaction(write());
    const plain = requests;
    await db.transaction(write(), { key });
    expect([requests, await lab.notes()]).toEqual([2 * plain + 2, [1, 1]]);
  });

  test('an expired key is used afresh, and then kept', async () => {
    const db = await warm();
    await db.transaction(write(1), { key: 'a', fingerprint: 1 });
    await expireAll();
    const calls = [2, 2, 2].map((id) =>
      db.transaction(write(id, id), { key: 'a', fingerprint: 2 }),
    );
    expect([await Promise.all(calls), await lab.notes()]).toEqual([
      [2, 2, 2],
      [1, 2],
    ]);
  });

  test('a repeat does not make a key last longer', async () => {
    const db = await warm();
    const before = await lab.sql('SELECT * FROM dasi_keys');
    await db.transaction(write(), { key: 'warm-up' });
    expect([await lab.sql('SELECT * FROM dasi_keys'), await lab.notes()]).toEqual([before, []]);
  });

  test('expired keys are swept, however many', async () => {
    await warm();
    const numbers = isPostgres ? 'generate_series(1, 2500) seq' : 'seq_1_to_2500';
    await lab.sql(`INSERT INTO dasi_keys SELECT seq, '', '', '2001-01-01' FROM ${numbers}`);
    await lab.db().transaction(write(), { key: 'a' });
    await waitFor('the sweep', async () => (await count()) === 2);
  });

  test('the stored format', async () => {
    await lab
      .db()
      .transaction(write(1, { é: 1 }), { key: ['t', 7], fingerprint: { b: 1, a: [2] } });
    const now = isPostgres
      ? "now() + interval '1439 min'"
      : 'UTC_TIMESTAMP() + INTERVAL 1439 MINUTE';
    expect(
      await lab.sql(`SELECT id, fingerprint, result FROM dasi_keys WHERE expires_at > ${now}`),
    ).toEqual([
      {
        id: hash('sha256', '["t",7]'),
        fingerprint: hash('sha256', '{"a":[2],"b":1}'),
        result: '{"\\u00e9":1}',
      },
    ]);
  });

  test('a user who may not create the table is given the statement in the manual', async () => {
    await lab.sql('CREATE USER limited');
    onTestFinished(async () => {
      await lab.sql('DROP TABLE dasi_keys');
      await lab.sql('DROP USER limited');
    });
    if (!isPostgres) {
      await lab.sql("DELETE FROM mysql.global_priv WHERE user = ''");
      await lab.sql('FLUSH PRIVILEGES');
      await lab.sql('GRANT SELECT ON notes TO limited');
    }
    const db = lab.db({}, lab.pool(2, { user: 'limited' }));
    const { message } = await failureOf(db.transaction(() => 1, { key: 'a' }));
    const statement = message.slice(message.indexOf('CREATE'));
    expect(readFileSync('docs/reference/stored-formats.md', 'utf8')).toContain(statement);
    await lab.sql(statement);
    await lab.sql('GRANT SELECT, INSERT, UPDATE, DELETE ON dasi_keys TO limited');
    expect(await db.transaction(() => 1, { key: 'a' })).toBe(1);
  });

  if (isPostgres) return;

  test('work that a procedure has committed halfway is not run again', async () => {
    await lab.sql(`CREATE OR REPLACE PROCEDURE half() BEGIN ${note(1)}; COMMIT; END`);
    const db = lab.db();
    for (const _ of [1, 2]) {
      const call = db.transaction((client) => client.query('CALL half()'), { key: 'a' });
      expect(await failureOf(call)).toBeInstanceOf(CommitUnknownError);
    }
    expect(await lab.notes()).toEqual([1]);
  });
});
