import type { ResultSetHeader } from 'mysql2/promise';
import type { KeyTable, Send } from '../keys/table.ts';

const NO_SUCH_TABLE = 1146;
/** What a user with no rights on the table hears, whether or not it exists. */
const ACCESS_DENIED = 1142;

const expiry = (ttl: number): string => `UTC_TIMESTAMP(3) + INTERVAL ${ttl}000 MICROSECOND`;

async function change(send: Send, sql: string): Promise<number> {
  return ((await send(sql)) as [ResultSetHeader])[0].affectedRows;
}

/** Every value is hexadecimal, so that no `sql_mode` or `queryFormat` can change how it is read. */
export const KEY_TABLE: KeyTable = {
  definition: `CREATE TABLE dasi_keys (
  id char(64) PRIMARY KEY,
  fingerprint varchar(64) NOT NULL,
  result longtext,
  expires_at datetime(3) NOT NULL,
  INDEX dasi_keys_expires_at (expires_at)
) ENGINE = InnoDB CHARACTER SET ascii;`,
  isMissing: (error) => [NO_SUCH_TABLE, ACCESS_DENIED].includes(Object(error).errno),
  isDuplicate: (error) => Object(error).errno === 1050,
  async claim(send, { id, fingerprint, ttl }) {
    const insert = `INSERT IGNORE INTO dasi_keys (id, fingerprint, expires_at)
      VALUES ('${id}', '${fingerprint}', ${expiry(ttl)})`;
    if (await change(send, insert)) return undefined;
    const [[row = []]] = (await send(`SELECT fingerprint, result, expires_at > UTC_TIMESTAMP(3)
      FROM dasi_keys WHERE id = '${id}' LOCK IN SHARE MODE`)) as [(string | null)[][]];
    const [stored, result = null, isLive] = row;
    if (isLive === '1') return { fingerprint: stored ?? '', result };
    await send(insert.replace('INSERT IGNORE', 'REPLACE'));
    return undefined;
  },
  store: (send, { id, ttl }, result) =>
    send(`UPDATE dasi_keys SET result = x'${Buffer.from(result).toString('hex')}',
      expires_at = ${expiry(ttl)} WHERE id = '${id}'`),
  sweep: (send, limit) =>
    change(
      send,
      `DELETE FROM dasi_keys WHERE expires_at <= UTC_TIMESTAMP(3) ORDER BY expires_at LIMIT ${limit}`,
    ),
};
