// npm run soak [-- --minutes 10]
// Kills and restarts each of a service's dependencies in turn, round after round, and exits with 1
// if anything is lost, applied twice or leaked, or if the service does not exit by itself.
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { redrive } from 'dasi/rabbitmq';
import pg from 'pg';
import { startPostgres } from '../support/postgres.ts';
import { waitFor } from '../support/process.ts';
import { startRabbitMQ } from '../support/rabbitmq.ts';
import { startRedis } from '../support/redis.ts';
import { checkBalances, checkFlat, checkRate, checkVisits, checkWrites } from './checks.ts';
import { Customers } from './customers.ts';
import { Journal, startApi, startService } from './processes.ts';
import { ACCOUNTS, Producer } from './producer.ts';
import type { Outcome, Usage } from './reports.ts';
import type { Settings } from './service.ts';

/** Taken in turn. The longest outlasts a lease, and most calls' eight attempts. */
const OUTAGES = [500, 3000, 1000, 15_000, 6000];
/** Long enough for idle connections and clean-ups to end, so that any that remain are leaks. */
const REST = 11_000;

const SCHEMA = `
  CREATE TABLE accounts AS
    SELECT id, 0 AS balance, 0::bigint AS token FROM generate_series(0, ${ACCOUNTS - 1}) AS id;
  CREATE TABLE orders (id int PRIMARY KEY);
  CREATE TABLE transactions (id uuid);
  CREATE TABLE invoices (id uuid);
  -- A slow COMMIT, so that a kill leaves some unanswered.
  CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END';
  CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON transactions
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger();
  CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON invoices
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()`;

const { values } = parseArgs({ options: { minutes: { type: 'string', default: '10' } } });
const duration = Number(values.minutes) * 60_000;
if (!(duration > 0)) throw new TypeError('--minutes must be a positive number');

// The servers are killed on 'exit', which a signal would skip.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

const [api, postgres, redis, rabbitmq] = await Promise.all([
  startApi(),
  startPostgres(),
  startRedis(),
  startRabbitMQ(),
]);
const dependencies = [api, postgres, redis, rabbitmq];
const source = { url: rabbitmq.url, queue: 'orders' };
const settings: Settings = {
  api: api.url,
  postgres: postgres.url,
  redis: redis.url,
  source,
  deadline: 2000,
  rateLimit: { limit: 20, per: 1000 },
};
const pool = new pg.Pool(postgres.config).on('error', () => {});
const producer = new Producer(source);
const customers = new Customers();
const journal = new Journal();
let kills = 0;
let redriven = 0;

async function column<T>(text: string): Promise<T[]> {
  return (await pool.query({ text, rowMode: 'array' })).rows.flat();
}

async function booked(): Promise<number> {
  return (await column<number>('SELECT count(*)::int FROM orders'))[0] as number;
}

async function killEachInTurn(): Promise<void> {
  for (const dependency of dependencies) {
    // A kill proves little unless work is under way.
    const target = (await booked()) + 50;
    await waitFor('orders to flow', () => sleep(200).then(async () => (await booked()) >= target));
    await dependency.kill();
    await sleep(OUTAGES[kills++ % OUTAGES.length]);
    await dependency.start();
  }
}

/** Does as an operator would: an order whose lock or COMMIT was in doubt is a dead letter. */
async function drain(): Promise<void> {
  const isDrained = async (): Promise<boolean> => {
    redriven += await redrive(source);
    await sleep(500);
    return (await booked()) === producer.orders.length;
  };
  await waitFor('every order to be booked', isDrained, 120_000);
}

/** Gives each process's usage after each round. */
async function soak(): Promise<Usage[][]> {
  await pool.query(SCHEMA);
  await producer.publish();
  // Two, so that the locks and the limit are shared.
  const services = await Promise.all([1, 2].map(() => startService(settings, journal)));
  const urls = services.map(({ url }) => url);
  const rounds: Usage[][] = [];
  const start = performance.now();
  while (rounds.length < 2 || performance.now() - start < duration) {
    await producer.during(() => customers.during(urls, killEachInTurn));
    await drain();
    await sleep(REST);
    const usages = await Promise.all(services.map((service) => service.usage()));
    rounds.push(usages);
    const each = (figure: (usage: Usage) => unknown): string => usages.map(figure).join(' and ');
    console.log(
      `${((performance.now() - start) / 1000).toFixed(0)} s: ${kills} kills,`,
      `${producer.orders.length} orders, ${customers.visits.length} requests,`,
      `heap ${each(({ heap }) => (heap / 1e6).toFixed(2))} MB,`,
      `${each(({ descriptors }) => descriptors)} sockets and files,`,
      `${each(({ timers }) => timers)} timers`,
    );
  }

  const stopAll = () => Promise.all(services.map((service) => service.stop()));
  const exitedAfter = Math.max(...(await producer.during(() => sleep(2000).then(stopAll))));
  console.log(`Stopped under load, the service exited after ${exitedAfter.toFixed(0)} ms`);
  const successor = await startService(settings, journal);
  await drain();
  await successor.stop();
  return services.map((_, index) => rounds.map((usages) => usages[index] as Usage));
}

async function findFaults(usages: Usage[][]): Promise<string[]> {
  const { orders } = producer;
  const { writes, events } = journal;
  const charges = new Map<string, Outcome>(orders.map(({ id }) => [`${id}`, 'applied']));
  const mustHappen = [
    'fetch retried',
    'transaction retried',
    'Redis client error',
    'consumer error',
    'request timed out',
    'invoice retried',
    'line applied',
  ];
  const mustNotHappen = ['stale fencing token', 'job out of order', 'job incomplete'];
  return [
    ...checkWrites('Charge', charges, await api.applied('charges')),
    ...checkWrites('Receipt', writes.receipt, await api.applied('receipts')),
    ...checkWrites('Transaction', writes.transaction, await column('TABLE transactions')),
    ...checkWrites('Invoice', writes.invoice, await column('TABLE invoices')),
    ...checkWrites('Line', writes.line, await api.applied('lines')),
    ...checkVisits(customers.visits, settings),
    ...checkRate(journal.starts, settings),
    ...checkBalances(orders, await column('SELECT balance FROM accounts ORDER BY id')),
    ...usages.flatMap(checkFlat),
    ...mustNotHappen.filter((name) => events.has(name)).map((name) => `It came to "${name}"`),
    ...mustHappen.filter((name) => !events.has(name)).map((name) => `No kill led to "${name}"`),
  ];
}

try {
  const faults = await findFaults(await soak());
  console.log(faults.join('\n') || `Passed, with ${producer.orders.length} orders`);
  process.exitCode = faults.length ? 1 : 0;
} catch (error) {
  console.error(error);
  process.exitCode = 1;
}
console.table({ ...Object.fromEntries([...journal.events].sort()), redriven });
await Promise.all(dependencies.map((dependency) => dependency.stop()));
// After a failure, the service and the producer may still be running.
process.exit();
