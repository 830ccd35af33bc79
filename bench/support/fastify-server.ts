// A minimal Fastify route, which sends its port, and then its CPU time whenever it is asked.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { AddressInfo } from 'node:net';
import { requestScope } from 'dasi/server';
import fastify from 'fastify';

const app = fastify();
const mode = process.argv[2];
const storage = new AsyncLocalStorage();
if (mode === 'scoped') app.addHook('onRequest', requestScope({ timeout: 5000 }));
if (mode === 'storage') app.addHook('onRequest', (_, __, done) => storage.run({}, done));
app.get('/', async () => ({ hello: 'world' }));
await app.listen({ port: 0, host: '127.0.0.1' });

process.on('message', () => {
  const { user, system } = process.cpuUsage();
  process.send?.(user + system);
});
process.on('disconnect', () => process.exit());
process.send?.((app.server.address() as AddressInfo).port);
