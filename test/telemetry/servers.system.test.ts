import { CreateQueueCommand, SendMessageCommand } from '@aws-sdk/client-sqs';
import { createLocks, wrapPool } from 'dasi/postgres';
import { consume } from 'dasi/sqs';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { type Postgres, startPostgres } from '../support/postgres.ts';
import { waitFor } from '../support/process.ts';
import { sqsClient, startSqs } from '../support/sqs.ts';
import { startSdk } from './support.ts';

describe('on PostgreSQL', () => {
  let server: Postgres;
  let pool: pg.Pool;
  beforeAll(async () => {
    server = await startPostgres();
    pool = new pg.Pool(server.config);
  });
  afterAll(async () => {
    await pool?.end();
    await server?.stop();
  });

  test('a pool reports its reruns, and nothing of the SQL', async () => {
    const { observer, read, collect, eventsOf } = startSdk();
    const db = wrapPool(pool, { name: 'orders', observer, maxAttempts: 3 });
    const conflict = "DO $$ BEGIN RAISE 'hunter2' USING ERRCODE = '40001'; END $$";
    const events = await eventsOf(() => db.transaction((client) => client.query(conflict)));

    expect(events).toMatchObject([
      { name: 'dasi.retry', 'error.type': 'DatabaseError' },
      { name: 'dasi.retry' },
      { name: 'dasi.give_up' },
    ]);
    expect(await read('dasi.retries')).toEqual({ orders: 2 });
    expect(await read('dasi.give_ups')).toEqual({ 'orders exhausted': 1 });
    expect(await read('dasi.queued')).toEqual({ orders: 0 });
    expect(JSON.stringify([events, await collect()])).not.toContain('hunter2');
  });

  test("locks report the tries for a busy lock, and not the lock's name", async () => {
    const { observer, read, collect, eventsOf } = startSdk();
    const locks = createLocks(pool, { name: 'locks', observer });
    const events = await createLocks(pool).withLock('hunter2', () =>
      eventsOf(() => locks.withLock('hunter2', () => {}, { maxAttempts: 3, baseDelay: 1 })),
    );

    expect(events).toMatchObject([
      { name: 'dasi.retry', 'error.type': 'LockBusyError' },
      { name: 'dasi.retry' },
      { name: 'dasi.give_up' },
    ]);
    expect(await read('dasi.retries')).toEqual({ locks: 2 });
    expect(await read('dasi.give_ups')).toEqual({ 'locks exhausted': 1 });
    expect(await read('dasi.queued')).toEqual({ locks: 0 });
    expect(JSON.stringify([events, await collect()])).not.toContain('hunter2');
  });
});

test('a consumer reports redeliveries and dead letters, beside its own callbacks', async () => {
  const { observer, read, collect } = startSdk();
  const emulator = await startSqs();
  onTestFinished(() => emulator.stop());
  const client = sqsClient(emulator.endpoint);
  const create = async (QueueName) =>
    (await client.send(new CreateQueueCommand({ QueueName }))).QueueUrl;
  const source = {
    client,
    queueUrl: await create('work'),
    deadLetterQueueUrl: await create('dead'),
  };
  await client.send(new SendMessageCommand({ QueueUrl: source.queueUrl, MessageBody: 'hunter2' }));

  const onGiveUp = vi.fn();
  const options = { name: 'emails', observer, onGiveUp, maxAttempts: 2 };
  const consumer = await consume(source, ({ Body }) => Promise.reject(new Error(Body)), options);
  onTestFinished(() => consumer.stop());
  await waitFor('the dead letter', () => onGiveUp.mock.calls.length);

  expect(await read('dasi.retries')).toEqual({ emails: 1 });
  expect(await read('dasi.give_ups')).toEqual({ 'emails exhausted': 1 });
  expect(await read('dasi.retry.delay')).toMatchObject({ emails: { count: 1 } });
  expect(await read('dasi.queued')).toEqual({ emails: 0 });
  expect(JSON.stringify(await collect())).not.toContain('hunter2');
});
