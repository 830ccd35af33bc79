import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';

/** A process that has not exited. */
interface ProcessEntry {
  pid: number;
  parent: number;
  group: number;
  /** Whether it was started with this `NAME=value` in its environment. */
  hasVariable(variable: string): boolean;
}

/** The machine's processes. Linux is not asked through `ps`, which slim images lack. */
export function listProcesses(): ProcessEntry[] {
  if (process.platform === 'win32') return [];
  return process.platform === 'linux' ? listFromProc() : listFromPs();
}

function listFromProc(): ProcessEntry[] {
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      const stat = readProc(pid, 'stat');
      // The fields follow the program's name, which is in brackets and may hold anything.
      const [state, parent, group] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
      return entry([pid, parent, group, state], () => readProc(pid, 'environ'));
    });
}

function readProc(pid: string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'latin1');
  } catch {
    // It has just exited, or is another user's.
    return '';
  }
}

/** `e` adds the environment to the command. */
export function listFromPs(): ProcessEntry[] {
  const columns = ['pid', 'ppid', 'pgid', 'stat', 'command'].flatMap((name) => ['-o', `${name}=`]);
  return execFileSync('ps', ['axeww', ...columns], { encoding: 'latin1', maxBuffer: Infinity })
    .split('\n')
    .flatMap((line) => entry(line.trim().split(/ +/, 4), () => line));
}

function entry(fields: (string | undefined)[], environment: () => string): ProcessEntry[] {
  const [pid, parent, group, state] = fields;
  if (!state || state.startsWith('Z')) return [];
  return [
    {
      pid: Number(pid),
      parent: Number(parent),
      group: Number(group),
      hasVariable: (variable) => environment().includes(variable),
    },
  ];
}
