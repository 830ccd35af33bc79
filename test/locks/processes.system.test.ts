import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { seededRandom } from 'dasi/testing';
import { expect, onTestFinished, test } from 'vitest';
import { bundle } from '../support/bundle.ts';
import { startPostgres } from '../support/postgres.ts';
import { tempFolder, waitFor } from '../support/process.ts';
import { startRedis } from '../support/redis.ts';

const WORKER = await bundle(new URL('worker.ts', import.meta.url));
const PROCESSES = 8;
const ACQUISITIONS = 1000;
const TTL = 600;

/** What a holder does to itself, by the acquisition's number: ten die and ten stop. */
const FAULTS = { 5: 'SIGSTOP', 55: 'SIGKILL' };

test.each([
  ['Redis', startRedis, ['node-redis', 'ioredis']],
  ['PostgreSQL', startPostgres, ['pg']],
])('8 processes share one lock in %s while killed and paused', async (store, start, drivers) => {
  const server = await start();
  const folder = tempFolder('locks');
  const journal = join(folder, 'journal');
  writeFileSync(journal, '');
  const workers = new Set();
  onTestFinished(async () => {
    for (const worker of workers) worker.kill('SIGKILL');
    await server.stop();
    rmSync(folder, { recursive: true });
  });
  const events = () =>
    Array.from(
      readFileSync(journal, 'utf8').matchAll(/(\d+) (\w+) (\d+)\n/g),
      ([, pid, kind, token]) => ({
        pid: Number(pid),
        kind,
        token: Number(token),
      }),
    );
  const random = seededRandom(8);

  async function spawn(lane) {
    const args = [drivers[lane % drivers.length], server.port, TTL, journal];
    const worker = fork(WORKER, args);
    workers.add(worker);
    await once(worker, 'message');
    return worker;
  }

  /** Resumes a holder that has stopped itself, once someone else has the lock. */
  async function resumeWhenOvertaken(worker) {
    const isOvertaken = () => {
      const all = events();
      const last = all.findLast(({ pid }) => pid === worker.pid);
      return last?.kind === 'SIGSTOP' && all.some(({ token }) => token > last.token);
    };
    await waitFor('another holder', isOvertaken, 200_000);
    worker.kill('SIGCONT');
  }

  let issued = 0;
  async function drive(first, lane) {
    let worker = first;
    while (issued < ACQUISITIONS) {
      const number = issued++;
      const fault = FAULTS[number % 100];
      const ended = once(worker, fault === 'SIGKILL' ? 'exit' : 'message');
      worker.send({ fault });
      if (fault === 'SIGSTOP') await resumeWhenOvertaken(worker);
      if (number % 20 === 0) {
        // A pause at no chosen point: in a try, a wait, the work or the release.
        await sleep(3 * random());
        worker.kill('SIGSTOP');
        await sleep(2 * TTL * random());
        worker.kill('SIGCONT');
      }
      await ended;
      if (fault === 'SIGKILL') worker = await spawn(lane);
    }
  }
  const firsts = await Promise.all(Array.from({ length: PROCESSES }, (_, lane) => spawn(lane)));
  await Promise.all(firsts.map(drive));

  const all = events();
  const tokens = (wanted) => all.filter(({ kind }) => kind === wanted).map(({ token }) => token);
  const [entered, done, lost] = ['enter', 'done', 'LockLostError'].map(tokens);
  const killed = tokens('SIGKILL');
  console.log(`${store}: ${done.length} done, ${lost.length} lost, ${killed.length} killed`);

  expect(new Set(entered).size).toBe(ACQUISITIONS);
  expect([...done, ...lost, ...killed].sort()).toEqual(entered.toSorted());
  expect([killed.length, tokens('SIGSTOP').length]).toEqual([10, 10]);
  expect(lost).toEqual(expect.arrayContaining(tokens('SIGSTOP')));
  expect(done.length).toBeGreaterThan(900);

  expect(done.toSorted()).toEqual(entered.filter((token) => done.includes(token)));

  // A holder that was told all went well was the newest from entering to leaving.
  let newest = 0;
  const overlapped = [];
  for (const { kind, token } of all) {
    if (kind === 'enter') newest = Math.max(newest, token);
    if (kind === 'leave' && token !== newest && done.includes(token)) overlapped.push(token);
  }
  expect(overlapped).toEqual([]);

  // Tokens are microseconds on the server's clock, so they show that each stopped holder's lease
  // had run out before the next began.
  const inOrder = entered.toSorted();
  for (const token of tokens('SIGSTOP')) {
    expect(inOrder[inOrder.indexOf(token) + 1] - token).toBeGreaterThan(0.9 * TTL * 1000);
  }
});
