import { spawn, spawnSync } from 'node:child_process';
import { closeSync, constants, mkdtempSync, openSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';

/** The two file descriptors of a pipe. */
export interface Pipe {
  read: number;
  write: number;
}

/** The middle of this pipeline keeps the pipe on each side as 4 and 5, gives its pid, and waits. */
const LEND_PIPES =
  ': | { read -r pid _ </proc/self/stat && echo "$pid" && read -r _; } 4<&0 5>&1 <&3 >&3 | :';

/**
 * True pipes, or none where there is no way to have them. What Node calls a pipe is a socket, which
 * on Linux a command cannot open as /dev/stdin, and of which dasi cannot keep both ends.
 */
export async function openPipes(count: number): Promise<Pipe[]> {
  if (count === 0 || process.platform === 'win32') return [];
  if (process.platform !== 'linux') return openFifos(count);
  const lots = [[4, 5].slice(0, count), ...(count > 2 ? [[4]] : [])];
  return (await Promise.all(lots.map(borrowPipes))).flat();
}

/** Node has no pipe(2), so these are borrowed from a shell. That needs no disk. */
async function borrowPipes(fds: number[]): Promise<Pipe[]> {
  const lender = spawn('/bin/sh', ['-c', LEND_PIPES], {
    stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
    env: {},
    // Out of reach of Ctrl-C.
    detached: true,
  }).on('error', () => {});
  const line = lender.stdio[3] as Duplex;
  const pid = await new Promise((resolve) => line.on('data', resolve).on('close', resolve));
  try {
    return pid ? fds.map((fd) => openEnds(`/proc/${Number(pid)}/fd/${fd}`)) : [];
  } finally {
    line.destroy();
  }
}

export function openFifos(count: number): Pipe[] {
  const folder = mkdtempSync(join(tmpdir(), 'dasi-'));
  const paths = Array.from({ length: count }, (_, at) => join(folder, `${at}`));
  try {
    if (spawnSync('mkfifo', paths, { stdio: 'ignore' }).status !== 0) return [];
    return paths.map((path) => {
      // Opening either end alone would wait for the other.
      const both = openSync(path, constants.O_RDWR);
      const pipe = openEnds(path);
      closeSync(both);
      return pipe;
    });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

function openEnds(path: string): Pipe {
  return { read: openSync(path, 'r'), write: openSync(path, 'w') };
}
