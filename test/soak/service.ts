// The service under test: it charges each order, books it to its account, and sends a receipt.
import { randomUUID } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { wrapPool } from 'dasi/postgres';
import { consume } from 'dasi/rabbitmq';
import { createLocks } from 'dasi/redis';
import pg from 'pg';
import { createClient } from 'redis';

export interface Settings {
  api: string;
  postgres: string;
  redis: string;
  source: { url: string; queue: string };
}

export interface Order {
  id: number;
  account: number;
  amount: number;
}

/** What dasi told the service about one write. */
export type Outcome = 'applied' | 'not applied' | 'in doubt';
export type Write = 'transaction' | 'receipt';

export interface Usage {
  heap: number;
  descriptors: number;
  timers: number;
}

export type Report =
  | { type: 'ready' }
  | { type: 'event'; name: string }
  | { type: 'write'; write: Write; id: string; outcome: Outcome }
  | { type: 'usage'; usage: Usage };

const report = (message: Report): void => void process.send?.(message);
const note = (name: string): void => report({ type: 'event', name });

const notesOf = (name: string) => ({
  onRetry: () => note(`${name} retried`),
  onGiveUp: ({ reason, error }: { reason: string; error: unknown }) =>
    note(`${name} gave up as ${reason}: ${(error as Error).name}`),
});

const settings: Settings = JSON.parse(process.argv[2] as string);

const pool = new pg.Pool({
  connectionString: settings.postgres,
  connectionTimeoutMillis: 10_000,
  idleTimeoutMillis: 3000,
});
const redis = await createClient({ url: settings.redis })
  .on('error', () => note('Redis client error'))
  .connect();

const fetch = createFetch({ attemptTimeout: 5000, ...notesOf('fetch') });
const db = wrapPool(pool, { attemptTimeout: 10_000, ...notesOf('transaction') });
const locks = createLocks(redis, notesOf('lock'));

async function post(path: string, init: RequestInit): Promise<void> {
  const response = await fetch(settings.api + path, { method: 'POST', body: '{}', ...init });
  await response.text();
  if (!response.ok) throw new Error(`The API answered ${response.status}`, { cause: response });
}

/** Gives a write an id that nothing deduplicates, so that only dasi keeps it from being repeated. */
async function audited(write: Write, run: (id: string) => Promise<void>): Promise<void> {
  const id = randomUUID();
  try {
    await run(id);
    report({ type: 'write', write, id, outcome: 'applied' });
  } catch (error) {
    const outcome = retryInfo(error)?.reason === 'unsafe' ? 'in doubt' : 'not applied';
    report({ type: 'write', write, id, outcome });
    throw error;
  }
}

function book(order: Order, fencingToken: number, signal: AbortSignal): Promise<void> {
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
        note('stale fencing token');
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

process.once('SIGTERM', async () => {
  await consumer.stop();
  await Promise.all([pool.end(), redis.close()]);
});

process.on('message', () => {
  (gc as () => void)();
  const usage = {
    heap: process.memoryUsage().heapUsed,
    descriptors: readdirSync('/dev/fd').length,
    timers: process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length,
  };
  report({ type: 'usage', usage });
});
process.channel?.unref();
report({ type: 'ready' });
