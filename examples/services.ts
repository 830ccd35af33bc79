// Three services in a row, shop → orders → stock, in front of a warehouse that misbehaves. Each of
// them may make four attempts, which could come to 64 requests for one customer.
// Run it with `npx tsx examples/services.ts`.
import { once } from 'node:events';
import { createServer, type RequestListener, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { createFetch } from 'dasi/http';
import { requestScope } from 'dasi/server';

const servers: Server[] = [];

async function listen(listener: RequestListener): Promise<string> {
  const server = createServer(listener);
  servers.push(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A service that answers with what `handle` gives for the request's path, or with a 502. */
function service(handle: (path: string) => Promise<Response>, timeout?: number): Promise<string> {
  const scope = requestScope({ timeout });
  return listen((request, response) =>
    scope(request, response, async () => {
      try {
        const answer = await handle(request.url as string);
        const text = await answer.text();
        response.writeHead(answer.ok ? 200 : 502).end(text);
      } catch {
        response.writeHead(502).end('failed');
      }
    }),
  );
}

// The warehouse behaves as the path tells it to.
let requests = 0;
const warehouse = await listen(({ url }, response) => {
  requests++;
  if (url === '/stalled') return;
  if (url === '/flaky' && requests > 2) response.end('42 in stock');
  else response.writeHead(503, url === '/busy' ? { 'retry-after': '1' } : {}).end('unavailable');
});

const options = { maxAttempts: 4, sendTimeout: true };
const callWarehouse = createFetch(options);
const callStock = createFetch(options);
const callOrders = createFetch(options);

const lastKnown = { fallback: () => new Response('40 in stock an hour ago') };
const stock = await service((path) =>
  callWarehouse(warehouse + path, { retry: path === '/stalled' ? lastKnown : {} }),
);
const orders = await service((path) => callStock(stock + path));
// Only the edge names a deadline. The others are told what is left of it.
const shop = await service((path) => callOrders(orders + path), 2000);

async function visit(title: string, path: string, patience = 10_000): Promise<void> {
  requests = 0;
  const began = performance.now();
  const answer = await fetch(shop + path, { signal: AbortSignal.timeout(patience) }).then(
    async (response) => `${response.status} ${await response.text()}`,
    () => 'hung up',
  );
  const time = Math.round(performance.now() - began);
  // Any retry that is still to come is counted too.
  await sleep(2000);
  console.log(`${title}\n  ${answer}, after ${time} ms; requests to the warehouse: ${requests}`);
}

await visit('The warehouse fails twice: stock retries, and nobody else notices.', '/flaky');
await visit("It stalls: stock's fallback answers within the shop's 2 s.", '/stalled');
await visit('It asks for a wait, and the customer leaves: no retry follows.', '/busy', 500);
await visit('It is down: stock retries, and the others pass its failure up.', '/down');

for (const server of servers) server.close().closeAllConnections();
