// The service's HTTP side. In each request's scope it reads a price, saves an invoice through an ORM,
// and sends the invoice's lines as a job, under a limit that every process shares.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createRetrier } from 'dasi';
import { createFetch } from 'dasi/http';
import { wrapTransaction } from 'dasi/postgres';
import { shareLimits } from 'dasi/redis';
import { requestScope } from 'dasi/server';
import { DataSource } from 'typeorm';
import { listen } from '../support/process.ts';
import { audited, note, notesOf, outcomeOf, report } from './reports.ts';
import type { Settings } from './service.ts';

const LINES = 6;

export async function startInvoicing(
  { api, postgres, deadline, rateLimit }: Settings,
  redis: Parameters<typeof shareLimits>[0],
  post: (path: string, init: RequestInit) => Promise<void>,
): Promise<{ url: string; stop(): Promise<void> }> {
  const extra = { idleTimeoutMillis: 3000 };
  const orm = await new DataSource({ type: 'postgres', url: postgres, extra }).initialize();
  const transaction = wrapTransaction((work) => orm.transaction(work), notesOf('invoice'));
  // Only the request's deadline ends its retries.
  const fetchPrice = createFetch({ maxAttempts: Infinity, ...notesOf('price') });
  const lines = createRetrier({ rateLimit, share: shareLimits(redis, 'lines') });

  function sendLine(id: string, { signal }: { signal: AbortSignal }): Promise<void> {
    report({ type: 'start', at: Date.now() });
    return post(`/lines/${id}`, { signal });
  }

  async function sendLines(): Promise<void> {
    const ids = Array.from({ length: LINES }, () => randomUUID());
    let next = 0;
    for await (const result of lines.mapSettled(ids, sendLine)) {
      if (result.item !== ids[next++]) note('job out of order');
      const outcome = result.status === 'fulfilled' ? 'applied' : outcomeOf(result.reason);
      report({ type: 'write', write: 'line', id: result.item, outcome });
    }
    if (next !== LINES) note('job incomplete');
  }

  /** Gives the status: 504 if there was no price, and so no write. */
  async function answer(method: string | undefined): Promise<number> {
    const price = await fetchPrice(api).then(
      (response) => response.text(),
      () => undefined,
    );
    if (price === undefined) {
      note('request timed out');
      return 504;
    }
    if (method === 'GET') return 200;
    await audited('invoice', (id) =>
      transaction((manager) => manager.query('INSERT INTO invoices VALUES ($1)', [id])),
    );
    await sendLines();
    return 200;
  }

  const inScope = requestScope({ timeout: deadline });
  const server = createServer((request, response) =>
    inScope(request, response, async () => {
      response.writeHead(await answer(request.method).catch(() => 500)).end();
    }),
  );
  return {
    url: `http://127.0.0.1:${await listen(server)}`,
    async stop() {
      await once(server.close(), 'close');
      await orm.destroy();
    },
  };
}
