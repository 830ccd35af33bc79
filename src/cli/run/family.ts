import type { ChildProcess } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { listProcesses } from './processes.ts';

const POLL_INTERVAL = 20;

/** A process stuck in the kernel survives even KILL, and is not waited for longer than this. */
const LONGEST_DEATH = 5000;

/**
 * A command and all that it started. A process group would say who they are, but Node can only
 * make one by taking the terminal away. So they stay in dasi's group, and are known by descent
 * or, once orphaned, by a mark in their environment.
 */
export class Family {
  private readonly command: ChildProcess;
  private readonly mark: string;
  /** Remembered between looks, as the death of a parent hides a descent. */
  private members = new Set<number>();

  /** @param mark A `NAME=value` in the command's environment and in nobody else's. */
  constructor(command: ChildProcess, mark: string) {
    this.command = command;
    this.mark = mark;
  }

  /** Signals its members, less those in dasi's own group if that has `alreadyHeard`. */
  signal(signal: NodeJS.Signals, alreadyHeard = false): void {
    for (const pid of this.look(alreadyHeard)) send(pid, signal);
  }

  /**
   * Resolves when all have exited. The command is given `grace` milliseconds to act on a signal
   * that it has been sent. Then, if `terminate`, what it leaves behind is sent TERM.
   */
  async end(grace: number, terminate: boolean): Promise<void> {
    const deadline = performance.now() + grace;
    await until(() => !this.isCommandRunning(), deadline);
    if (terminate) this.signal('SIGTERM');
    await until(() => this.look().length === 0, deadline);
    // Again at each look, for any that were forked in between.
    const killAll = (): boolean => this.look().filter((pid) => send(pid, 'SIGKILL')).length === 0;
    await until(killAll, performance.now() + LONGEST_DEATH);
  }

  private isCommandRunning(): boolean {
    return this.command.exitCode === null && this.command.signalCode === null;
  }

  private look(outsidersOnly = false): number[] {
    const all = listProcesses();
    const ownGroup = all.find(({ pid }) => pid === process.pid)?.group;
    const members = new Set(this.isCommandRunning() ? [this.command.pid as number] : []);
    for (const { pid, group, hasVariable } of all) {
      // An orphan that has also left the group is a daemon, and means to stay.
      if (this.members.has(pid) || (group === ownGroup && hasVariable(this.mark))) members.add(pid);
    }
    // Iterating over a set also visits what is added on the way.
    for (const member of members) {
      for (const { pid, parent } of all) if (parent === member) members.add(pid);
    }
    this.members = members;
    if (!outsidersOnly) return [...members];
    return all
      .filter(({ pid, group }) => members.has(pid) && group !== ownGroup)
      .map(({ pid }) => pid);
  }
}

/** False if the process has gone, or is not ours to signal. */
function send(pid: number, signal: NodeJS.Signals): boolean {
  try {
    return process.kill(pid, signal);
  } catch {
    return false;
  }
}

async function until(isDone: () => boolean, deadline: number): Promise<void> {
  while (!isDone() && performance.now() < deadline) await sleep(POLL_INTERVAL);
}
