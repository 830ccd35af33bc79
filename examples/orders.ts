// An order service calls an inventory service, which restarts halfway through 40 orders. Nothing is
// reserved twice, and an order that cannot wait for the restart is accepted as a back order.
// Run it with `npx tsx examples/orders.ts`.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createFetch } from 'dasi/http';

const ORDERS = 40;
const RESTART_TIME = 2500;

async function listen(server: Server, port = 0): Promise<number> {
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

// The inventory service. `reservations` stands for its database, which outlives the restart.

const reservations = new Map<string, string>();
let restarted: Promise<unknown> | undefined;

const inventory = createServer(async (request, response) => {
  reservations.set(request.headers['idempotency-key'] as string, await text(request));
  if (reservations.size < ORDERS / 2 || restarted) return void response.end();

  // The worst moment: the reservation is stored, and the caller will never hear so.
  console.log('inventory: restarting');
  inventory.close().closeAllConnections();
  restarted = sleep(RESTART_TIME)
    .then(() => listen(inventory, inventoryPort))
    .then(() => console.log('inventory: back'));
});
const inventoryPort = await listen(inventory);

// The order service.

const callInventory = createFetch({
  name: 'inventory',
  totalTimeout: 2000,
  fallback: () => 'unavailable' as const,
});

const orders = createServer(async (request, response) => {
  const order = await text(request);
  const outcome = await callInventory(`http://127.0.0.1:${inventoryPort}/reservations`, {
    method: 'POST',
    body: order,
    // A key made from the order also covers a later attempt to fill a back order.
    headers: { 'Idempotency-Key': `reserve-${order}` },
    retry: {
      onRetry: ({ attempt }) => attempt === 1 && console.log(`order ${order}: retrying`),
    },
  });
  if (outcome === 'unavailable') response.writeHead(202).end('back order');
  else if (outcome.ok) response.writeHead(201).end('reserved');
  else response.writeHead(409).end('refused');
});
const ordersPort = await listen(orders);

// The customers: one every 150 ms.

const answers = await Promise.all(
  Array.from({ length: ORDERS }, async (_, at) => {
    await sleep(150 * at);
    const init = { method: 'POST', body: String(at + 1) };
    const answer = await (await fetch(`http://127.0.0.1:${ordersPort}/orders`, init)).text();
    console.log(`order ${init.body}: ${answer}`);
    return answer;
  }),
);

const count = (wanted: string): number => answers.filter((answer) => answer === wanted).length;
const twice = reservations.size - new Set(reservations.values()).size;
console.log(
  `\n${count('reserved')} reserved, ${count('back order')} on back order, ${twice} reserved twice`,
);

await restarted;
for (const server of [orders, inventory]) server.close().closeAllConnections();
