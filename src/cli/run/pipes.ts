import { spawn } from 'node:child_process';
import { openSync } from 'node:fs';
import type { Duplex } from 'node:stream';

/** The two file descriptors of a pipe. */
interface Pipe {
  read: number;
  write: number;
}

/** The middle of this pipeline keeps the pipe on each side as 4 and 5, gives its pid, and waits. */
const LEND_PIPES =
  ': | { read -r pid _ </proc/self/stat && echo "$pid" && read -r _; } 4<&0 5>&1 <&3 >&3 | :';

/**
 * Two true pipes, or `undefined` where there is no need or no way to have them. What Node calls a
 * pipe is a socket, and on Linux a command cannot open a socket as /dev/stdin or /dev/stdout. Node
 * has no pipe(2), so these are borrowed from a shell.
 */
export async function openPipes(): Promise<[Pipe, Pipe] | undefined> {
  if (process.platform !== 'linux') return undefined;
  const lender = spawn('/bin/sh', ['-c', LEND_PIPES], {
    stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
    env: {},
    // Out of reach of Ctrl-C.
    detached: true,
  }).on('error', () => {});
  const line = lender.stdio[3] as Duplex;
  const pid = await new Promise((resolve) => line.on('data', resolve).on('close', resolve));
  const borrow = (fd: number): Pipe => {
    const path = `/proc/${Number(pid)}/fd/${fd}`;
    return { read: openSync(path, 'r'), write: openSync(path, 'w') };
  };
  try {
    return pid ? [borrow(4), borrow(5)] : undefined;
  } finally {
    line.destroy();
  }
}
