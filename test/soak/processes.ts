import { rmSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Daemon, freePort, startDaemon, tempFolder, waitFor } from '../support/process.ts';
import type { Outcome, Report, Usage, Write } from './reports.ts';
import type { Settings } from './service.ts';

export interface Api {
  readonly url: string;
  /** The ids of the writes that it has applied, once for each time. */
  applied(kind: 'charges' | 'receipts' | 'lines'): Promise<string[]>;
  kill(): Promise<void>;
  start(): Promise<void>;
  stop(): Promise<void>;
}

export interface Service {
  readonly url: string;
  usage(): Promise<Usage>;
  /** Asks it to stop, and gives the milliseconds until it has exited cleanly by itself. */
  stop(): Promise<number>;
}

/** What the service has reported, kept here so that it does not weigh on the service's heap. */
export class Journal {
  readonly events = new Map<string, number>();
  readonly writes: Record<Write, Map<string, Outcome>> = {
    transaction: new Map(),
    receipt: new Map(),
    invoice: new Map(),
    line: new Map(),
  };
  /** When each attempt under the shared limit began. */
  readonly starts: number[] = [];

  count(name: string): void {
    this.events.set(name, (this.events.get(name) ?? 0) + 1);
  }
}

function startScript(file: string, ...args: string[]): Daemon {
  const path = fileURLToPath(new URL(file, import.meta.url));
  // V8 would otherwise drop and recompile idle code, which moves the heap by megabytes.
  const flags = ['--expose-gc', '--no-flush-bytecode'];
  return startDaemon(process.execPath, [...flags, '--import', 'tsx', path, ...args], {
    stdio: ['ignore', 'inherit', 'pipe', 'ipc'],
  });
}

export async function startApi(): Promise<Api> {
  const folder = tempFolder('api');
  const ledger = join(folder, 'ledger');
  writeFileSync(ledger, '');
  const port = await freePort();
  let daemon: Daemon;
  const api: Api = {
    url: `http://127.0.0.1:${port}`,
    async applied(kind) {
      const entries = (await readFile(ledger, 'utf8')).matchAll(/^\/(\w+)\/([^/\n]+)/gm);
      return [...entries].filter((entry) => entry[1] === kind).map((entry) => entry[2] as string);
    },
    kill: () => daemon.kill(),
    async start() {
      daemon = startScript('api.ts', `${port}`, ledger);
      await waitFor('the API', async () => (await fetch(api.url)).ok);
    },
    async stop() {
      await api.kill();
      rmSync(folder, { recursive: true });
    },
  };
  await api.start();
  return api;
}

export async function startService(settings: Settings, journal: Journal): Promise<Service> {
  const { child, output } = startScript('service.ts', JSON.stringify(settings));
  child.stderr?.pipe(process.stderr);
  let url: string | undefined;
  let usage: Usage | undefined;
  child.on('message', (report: Report) => {
    if (report.type === 'ready') url = report.url;
    else if (report.type === 'start') journal.starts.push(report.at);
    else if (report.type === 'usage') usage = report.usage;
    else if (report.type === 'event') journal.count(report.name);
    else {
      journal.writes[report.write].set(report.id, report.outcome);
      journal.count(`${report.write} ${report.outcome}`);
    }
  });
  return {
    url: await waitFor('the service', () => url),
    usage() {
      usage = undefined;
      child.send('usage');
      return waitFor("the service's usage", () => usage);
    },
    async stop() {
      const asked = performance.now();
      child.kill('SIGTERM');
      const hasExited = () => child.exitCode !== null || child.signalCode;
      await waitFor('the service to exit by itself', hasExited, 10_000);
      if (child.exitCode !== 0) throw new Error('The service did not exit with 0');
      if (output()) throw new Error('The service printed warnings');
      return performance.now() - asked;
    },
  };
}
