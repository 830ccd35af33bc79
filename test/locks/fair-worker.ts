// Wants one lock all the time, and reports each turn to fairness.system.test.ts.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from './clients.ts';

const [driver, port] = process.argv.slice(2);
const { locks } = await connect[driver](Number(port), { wait: 200_000 });

process.on('disconnect', () => process.exit());
process.on('message', async () => {
  for (;;)
    await locks.withLock('shared', ({ fencingToken }) => {
      process.send(fencingToken);
      return sleep(50);
    });
});
process.send('ready');
