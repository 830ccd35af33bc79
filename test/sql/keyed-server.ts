// The receiving end of keyed POSTs, for keyed-posts.system.test.ts.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import mysql from 'mysql2/promise';
import pg from 'pg';
import * as dasiMysql from '../../src/mysql.ts';
import * as dasiPostgres from '../../src/postgres.ts';
import { listen } from '../support/process.ts';

const [url] = process.argv.slice(2);
const options = { totalTimeout: 200_000, baseDelay: 20, maxDelay: 500 };
const db = url.startsWith('postgres')
  ? dasiPostgres.wrapPool(new pg.Pool({ connectionString: url }), options)
  : dasiMysql.wrapPool(mysql.createPool(url), options);

const server = createServer(async (request, response) => {
  const body = await json(request).catch(() => undefined);
  if (!body) return void response.destroy();
  const work = async (client) => {
    await client.query(`INSERT INTO notes VALUES (${body.id})`);
    return { id: body.id, receipt: randomUUID() };
  };
  const key = ['notes', request.headers['idempotency-key']];
  const answer = await db
    .transaction(work, { key, fingerprint: body })
    .catch((error) => ({ error: `${error.name}: ${error.message}` }));
  response.end(JSON.stringify(answer));
});
process.on('disconnect', () => process.exit());
process.send(await listen(server));
