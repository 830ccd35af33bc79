import { type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { tempFolder, waitFor } from '../support/process.ts';
import { BIN } from './bin.ts';

/** A folder for one test, in which its processes run. */
export function workspace() {
  const folder = tempFolder('cli');
  const path = (name: string) => join(folder, name);
  const read = (name: string) => (existsSync(path(name)) ? readFileSync(path(name), 'utf8') : '');
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));

  /** Starts a program in a process group of its own, which is killed after the test. */
  function start(program: string, args: string[], options: SpawnOptions = {}) {
    const env = { ...process.env, NODE: process.execPath, BIN, ...options.env };
    const child = spawn(program, args, { cwd: folder, detached: true, ...options, env });
    const seen = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr'] as const) {
      child[name]?.setEncoding('utf8').on('data', (text) => {
        seen[name] += text;
      });
    }
    const signalGroup = (signal: NodeJS.Signals) => process.kill(-(child.pid as number), signal);
    onTestFinished(() => {
      try {
        signalGroup('SIGKILL');
      } catch {
        // Nothing of it is left.
      }
    });
    const ended = once(child, 'close').then(([status, signal]) => ({ status, signal, ...seen }));
    return { child, seen, signalGroup, ended };
  }

  const launch = (args: string[], options?: SpawnOptions) =>
    start(process.execPath, [BIN, ...args], options);

  return {
    folder,
    path,
    read,
    start,
    launch,
    dasi: (...args: string[]) => launch(args, { stdio: ['ignore', 'pipe', 'pipe'] }).ended,
    /** Runs a line of bash, in which `dasi` is the command. */
    shell: (line: string) =>
      start('bash', ['-o', 'pipefail', '-c', `dasi() { "$NODE" "$BIN" "$@"; }; ${line}`], {
        stdio: ['ignore', 'pipe', 'pipe'],
      }).ended,
    /** Waits until a process has written a whole line to this file. */
    line: (name: string) => waitFor(name, () => read(name).endsWith('\n') && read(name).trim()),
  };
}
