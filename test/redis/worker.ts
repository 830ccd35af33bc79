// Calls as fast as its share allows, once processes.system.test.ts tells it to begin.
import { once } from 'node:events';
import { createRetrier } from '../../src/index.ts';
import { shareLimits } from '../../src/redis.ts';
import { connect } from '../locks/clients.ts';

const [driver, port, limit, per] = process.argv.slice(2);
const { client } = await connect[driver](Number(port));
const retrier = createRetrier({
  rateLimit: { limit: Number(limit), per: Number(per) },
  share: shareLimits(client, 'api'),
});
// The machine's monotonic clock, which is the same in every process.
const note = () => process.send(Number(process.hrtime.bigint()) / 1e6);

process.on('disconnect', () => process.exit());
process.send('ready');
await once(process, 'message');
for (let lane = 0; lane < 50; lane++) {
  void (async () => {
    for (;;) await retrier.run(note);
  })();
}
