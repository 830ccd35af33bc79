// The HTTP API, as a process that can be killed. Its ledger file outlives it.
import { appendFileSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { listen } from '../support/process.ts';

/** Between applying a write and answering it, so that a kill leaves some writes in doubt. */
const ANSWER_DELAY = 80;

const [port, ledger] = process.argv.slice(2) as [string, string];
const applied = new Set(readFileSync(ledger, 'utf8').split('\n'));

const server = createServer((request, response) => {
  if (request.method !== 'POST') return response.end();
  const key = request.headers['idempotency-key'];
  const entry = `${request.url}/${key ?? ''}`;
  if (!key || !applied.has(entry)) appendFileSync(ledger, `${entry}\n`);
  applied.add(entry);
  return setTimeout(() => response.end('{}'), ANSWER_DELAY);
});
await listen(server, Number(port));
