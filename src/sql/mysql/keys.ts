import type { ResultSetHeader } from 'mysql2/promise';
import type { KeyTable } from '../keys/table.ts';

const NO_SUCH_TABLE = 1146;
/** What a user with no rights on the table hears, whether or not it exists. */
const ACCESS_DENIED = 1142;

const expiry = (ttl: number): string => `UTC_TIMESTAMP(3) + INTERVAL ${ttl}000 MICROSECOND`;

const EXPIRED = 'expires_at <= UTC_TIMESTAMP(3)';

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
    // A live row is changed too, for the count of rows to tell it from a new one. That is rolled back.
    const [{ affectedRows, insertId }] =
      (await send(`INSERT INTO dasi_keys (id, fingerprint, expires_at)
      VALUES ('${id}', '${fingerprint}', ${expiry(ttl)}) ON DUPLICATE KEY UPDATE
      fingerprint = IF(${EXPIRED}, '${fingerprint}', fingerprint),
      result = IF(${EXPIRED}, NULL, result),
      expires_at = IF(LAST_INSERT_ID(${EXPIRED}), ${expiry(ttl)}, expires_at + INTERVAL 1 SECOND)`)) as [
        ResultSetHeader,
      ];
    // LAST_INSERT_ID hands its argument back as `insertId`, which saves asking whether it had expired.
    if (affectedRows === 1 || Number(insertId) === 1) return undefined;
    const read = `SELECT fingerprint, result FROM dasi_keys WHERE id = '${id}' FOR UPDATE`;
    const [[[stored, result = null] = []]] = (await send(read)) as [(string | null)[][]];
    return { fingerprint: stored ?? '', result };
  },
  store: (send, { id, ttl }, result) =>
    send(`UPDATE dasi_keys SET result = x'${Buffer.from(result).toString('hex')}',
      expires_at = ${expiry(ttl)} WHERE id = '${id}'`),
  async sweep(send, limit) {
    const sql = `DELETE FROM dasi_keys WHERE ${EXPIRED} ORDER BY expires_at LIMIT ${limit}`;
    return ((await send(sql)) as [ResultSetHeader])[0].affectedRows;
  },
};
