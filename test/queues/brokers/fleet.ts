import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { bundle } from '../../support/bundle.ts';
import { type Daemon, startDaemon, tempFolder } from '../../support/process.ts';

const WORKER = await bundle(new URL('worker.ts', import.meta.url));

/** Worker processes on one queue. One that dies is replaced, as a supervisor would. */
export function startFleet(
  { onTestFinished }: TestContext,
  size: number,
  where: [broker: string, address: string, queue: string],
  options: object,
) {
  const folder = tempFolder('fleet');
  const log = join(folder, 'handled');
  writeFileSync(log, '');
  const args = [WORKER, ...where, log, JSON.stringify(options)];
  const workers: Daemon[] = [];
  let running = true;
  const start = (at: number) => {
    const worker = startDaemon(process.execPath, args);
    workers[at] = worker;
    worker.child.on('exit', (_, signal) => {
      if (signal === 'SIGKILL') fleet.kills++;
      else fleet.crashes.push(worker.output());
      if (running) start(at);
    });
  };
  const fleet = {
    kills: 0,
    /** What each worker that ended by itself had printed. */
    crashes: [] as string[],
    handled: () => readFileSync(log, 'utf8').split('\n').slice(0, -1),
    kill: (at: number) => workers[at % size]?.kill(),
  };
  for (let at = 0; at < size; at++) start(at);
  onTestFinished(async () => {
    running = false;
    await Promise.all(workers.map((worker) => worker.kill()));
    rmSync(folder, { recursive: true });
  });
  return fleet;
}
