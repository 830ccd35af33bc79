// A server whose workers take requests from one queue, even those whose callers have left.
// It sends its parent the port, and stalls for as long as each message from the parent says.
import { createServer, type ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { listen } from '../../test/support/process.ts';

const [workers = 1, workTime = 1] = process.argv.slice(2).map(Number);
const queue: ServerResponse[] = [];
let idle = workers;
let stall: Promise<void> | undefined;

async function work(): Promise<void> {
  idle--;
  for (let response = queue.shift(); response; response = queue.shift()) {
    await stall;
    await sleep(workTime);
    response.end('ok');
  }
  idle++;
}

const server = createServer((_request, response) => {
  queue.push(response);
  if (idle) void work();
});
process.on('message', (duration: number) => {
  stall = sleep(duration);
});
process.on('disconnect', () => process.exit());
process.send?.(await listen(server));
