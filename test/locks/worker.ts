// Takes the lock once for each message from processes.system.test.ts, and suffers what it is told.
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from './clients.ts';

const [driver, port, ttl, journal] = process.argv.slice(2);
const { locks } = await connect[driver](Number(port), { ttl: Number(ttl), wait: 200_000 });

// Appends are atomic, so the journal's order is the true order of events in all the processes.
const note = (event, token) => appendFileSync(journal, `${process.pid} ${event} ${token}\n`);

process.on('disconnect', () => process.exit());
process.on('message', async ({ fault }) => {
  let token = 0;
  try {
    await locks.withLock('shared', async ({ fencingToken }) => {
      token = fencingToken;
      note('enter', token);
      if (fault) {
        note(fault, token);
        process.kill(process.pid, fault);
      }
      await sleep(1);
      note('leave', token);
    });
    note('done', token);
  } catch (error) {
    note(error.name, token);
  }
  process.send('next');
});
process.send('ready');
