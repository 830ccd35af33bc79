import type { QueryArrayResult } from 'pg';
import type { KeyTable, StoredKey } from '../keys/table.ts';

/**
 * Both writes are upserts. Under serializable an UPDATE or a SELECT would lock a page of the index
 * against inserts, and so make transactions with different keys conflict.
 */
const UPSERT = `INSERT INTO dasi_keys AS old (id, fingerprint, result, expires_at)
  VALUES ($1, $2, $3, clock_timestamp() + $4 * interval '1 millisecond')
  ON CONFLICT (id) DO UPDATE
  SET fingerprint = excluded.fingerprint, result = excluded.result, expires_at = excluded.expires_at`;

const codeOf = (error: unknown): string => Object(error).code;

export const KEY_TABLE: KeyTable = {
  definition: `CREATE TABLE dasi_keys (
  id text COLLATE "C" PRIMARY KEY,
  fingerprint text NOT NULL,
  result text,
  expires_at timestamptz NOT NULL
);
CREATE INDEX dasi_keys_expires_at ON dasi_keys (expires_at);`,
  isMissing: (error) => codeOf(error) === '42P01',
  isDuplicate: (error) => ['42P07', '42710', '23505'].includes(codeOf(error)),
  async claim(send, { id, fingerprint, ttl }) {
    const takeIfFree = `${UPSERT} WHERE old.expires_at <= clock_timestamp()`;
    const { rowCount } = (await send(takeIfFree, [id, fingerprint, null, ttl])) as QueryArrayResult;
    if (rowCount) return undefined;
    // The upsert has locked the row, so no sweep can have taken it.
    const read = 'SELECT fingerprint, result FROM dasi_keys WHERE id = $1';
    const [row = []] = ((await send(read, [id])) as QueryArrayResult).rows;
    return { fingerprint: row[0], result: row[1] } satisfies StoredKey;
  },
  store: (send, { id, fingerprint, ttl }, result) => send(UPSERT, [id, fingerprint, result, ttl]),
  async sweep(send, limit) {
    const sql = `DELETE FROM dasi_keys WHERE id = ANY (ARRAY (SELECT id FROM dasi_keys
      WHERE expires_at <= now() ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED))`;
    return ((await send(sql)) as QueryArrayResult).rowCount ?? 0;
  },
};
