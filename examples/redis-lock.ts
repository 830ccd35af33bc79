// REDIS_URL=redis://localhost:6379 npx tsx examples/redis-lock.ts
// Three workers read, think and write back. Without the lock they would all write 1.
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, LockBusyError } from 'dasi/redis';
import { createClient } from 'redis';

const url = process.env.REDIS_URL;
if (!url) throw new Error('Set REDIS_URL to the address of a Redis server');
const redis = await createClient({ url }).on('error', console.error).connect();
const locks = createLocks(redis);

await redis.set('example:edition', 0);
await Promise.all(
  ['first', 'second', 'third'].map((worker) =>
    locks.withLock('example:report', async ({ signal, fencingToken }) => {
      const edition = Number(await redis.get('example:edition')) + 1;
      await sleep(50, undefined, { signal });
      await redis.set('example:edition', edition);
      console.log(`The ${worker} worker wrote edition ${edition} with token ${fencingToken}`);
    }),
  ),
);

// A job that should be skipped, not queued, while another run of it is going.
async function nightlyJob(): Promise<void> {
  try {
    await locks.withLock('example:nightly', () => sleep(200), { wait: 0 });
    console.log('The nightly job ran');
  } catch (error) {
    if (!(error instanceof LockBusyError)) throw error;
    console.log('The nightly job is already running');
  }
}
await Promise.all([nightlyJob(), nightlyJob()]);

await redis.del('example:edition');
await redis.close();
