import { expect, onTestFinished, test } from 'vitest';
import { runExample } from '../support/example.ts';
import { startPostgres } from '../support/postgres.ts';
import { startRedis } from '../support/redis.ts';

test('examples/redis-lock.ts', async () => {
  const server = await startRedis();
  onTestFinished(() => server.stop());
  const output = await runExample('redis-lock', { REDIS_URL: server.url });
  expect(output.match(/edition \d/g)).toEqual(['edition 1', 'edition 2', 'edition 3']);
  expect(output.match(/(?<=nightly job ).*/g).sort()).toEqual(['is already running', 'ran']);
});

test('examples/postgres-lock.ts', async () => {
  const server = await startPostgres();
  onTestFinished(() => server.stop());
  const output = await runExample('postgres-lock', { DATABASE_URL: server.url });
  expect(output).toBe('Migrated\nAlready migrated\nAlready migrated\n');
});
