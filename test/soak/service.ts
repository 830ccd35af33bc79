// The service under test: it charges each order, books it to its account, and sends a receipt.
// It also serves invoices over HTTP.
import { readdirSync } from 'node:fs';
import { getHeapCodeStatistics } from 'node:v8';
import { createFetch } from 'dasi/http';
import { wrapPool } from 'dasi/postgres';
import { consume } from 'dasi/rabbitmq';
import { createLocks } from 'dasi/redis';
import pg from 'pg';
import { createClient } from 'redis';
import { startInvoicing } from './invoicing.ts';
import { audited, note, notesOf, report } from './reports.ts';

export interface Settings {
  api: string;
  postgres: string;
  redis: string;
  source: { url: string; queue: string };
  /** Of each request, in milliseconds. */
  deadline: number;
  /** On invoices' lines, for all processes together. */
  rateLimit: { limit: number; per: number };
}

export interface Order {
  id: number;
  account: number;
  amount: number;
}

// A stack trace would have Node parse a source map, and keep megabytes that look like a leak.
process.setSourceMapsEnabled(false);

const settings: Settings = JSON.parse(process.argv[2] as string);

const pool = new pg.Pool({
  connectionString: settings.postgres,
  connectionTimeoutMillis: 10_000,
  idleTimeoutMillis: 3000,
});
let redisErrors = 0;
const redis = await createClient({ url: settings.redis })
  .on('error', () => {
    redisErrors++;
    note('Redis client error');
  })
  .connect();

const fetch = createFetch({ attemptTimeout: 5000, ...notesOf('fetch') });
const db = wrapPool(pool, { attemptTimeout: 10_000, ...notesOf('transaction') });
const locks = createLocks(redis, notesOf('lock'));

async function post(path: string, init: RequestInit): Promise<void> {
  const response = await fetch(settings.api + path, { method: 'POST', body: '{}', ...init });
  await response.text();
  if (!response.ok) throw new Error(`The API answered ${response.status}`, { cause: response });
}

function book(order: Order, fencingToken: number, signal: AbortSignal): Promise<void> {
  const errorsBefore = redisErrors;
  return audited('transaction', (id) =>
    db.transaction(
      async (client) => {
        await client.query('INSERT INTO transactions VALUES ($1)', [id]);
        // Delivery is at least once, so the order may be here already.
        const fresh = await client.query('INSERT INTO orders VALUES ($1) ON CONFLICT DO NOTHING', [
          order.id,
        ]);
        if (!fresh.rowCount) return;
        const fenced = await client.query(
          'UPDATE accounts SET balance = balance + $1, token = $2 WHERE id = $3 AND token <= $2',
          [order.amount, fencingToken, order.account],
        );
        if (fenced.rowCount) return;
        // A Redis that is killed forgets its locks, and the other process may then take this one.
        note(redisErrors > errorsBefore ? 'fenced after Redis was killed' : 'stale fencing token');
        throw new Error('A later holder has written this account');
      },
      { signal },
    ),
  );
}

async function handle(order: Order, signal: AbortSignal): Promise<void> {
  await post('/charges', { headers: { 'Idempotency-Key': `${order.id}` }, signal });
  await locks.withLock(
    `account:${order.account}`,
    (lock) => book(order, lock.fencingToken, lock.signal),
    { signal },
  );
  // A receipt has no key, and is not worth failing the order for.
  await audited('receipt', (id) => post(`/receipts/${id}`, { signal })).catch(() => {});
}

const consumer = await consume(
  settings.source,
  ({ content }, { signal }) => handle(JSON.parse(`${content}`), signal),
  { onError: () => note('consumer error'), ...notesOf('consumer') },
);

const invoicing = await startInvoicing(settings, redis, post);

process.once('SIGTERM', async () => {
  await Promise.all([consumer.stop(), invoicing.stop()]);
  await Promise.all([pool.end(), redis.close()]);
});

process.on('message', () => {
  (gc as () => void)();
  // Compiled code goes on growing for many minutes, and is no leak.
  const code = getHeapCodeStatistics();
  const compiled = code.code_and_metadata_size + code.bytecode_and_metadata_size;
  const usage = {
    heap: process.memoryUsage().heapUsed - compiled,
    descriptors: readdirSync('/dev/fd').length,
    timers: process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length,
  };
  report({ type: 'usage', usage });
});
process.channel?.unref();
report({ type: 'ready', url: invoicing.url });
