// Sends requests to a port over eight connections. It has a process of its own, so that its CPU time is not counted.
import { Agent, get } from 'node:http';

const agent = new Agent({ keepAlive: true });

process.on('message', async ({ port, count }: { port: number; count: number }) => {
  let left = count;
  const connection = async (): Promise<void> => {
    while (left-- > 0) {
      await new Promise((done) =>
        get({ host: '127.0.0.1', port, agent }, (response) => response.resume().on('end', done)),
      );
    }
  };
  await Promise.all(Array.from({ length: 8 }, connection));
  process.send?.('done');
});
process.on('disconnect', () => process.exit());
