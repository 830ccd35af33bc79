import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, fstatSync, readSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { reopenStdin } from './descriptors.ts';
import { Spool } from './spool.ts';

/** What an empty pipe takes in one write, with room to spare for a marker. */
const PIPE_ROOM = 60 * 1024;

/** The most that is taken out of the pipe, and the longest wait, in the hope of seeing its end. */
const MOST_BYTES = 16 * 1024 * 1024;
const LONGEST_WAIT = 1000;

/**
 * Returns the last `count` bytes of `spool` to the head of the pipe that is stdin, for its next
 * reader. A pipe can only be added to at its tail, so it is emptied first.
 *
 * @param isOnlyReader Whether nobody else may read meanwhile, and so come upon a marker.
 * @returns How many bytes were lost instead.
 */
export async function putBack(spool: Spool, count: number, isOnlyReader: boolean): Promise<number> {
  const canTry = count <= MOST_BYTES && fstatSync(0).isFIFO();
  const reader = canTry ? reopenStdin(constants.O_NONBLOCK) : undefined;
  if (reader === undefined) return count;

  let taken = Array.from(spool.chunks(spool.size - count), (chunk): Buffer => Buffer.from(chunk));
  for (const deadline = performance.now() + LONGEST_WAIT; ; await sleep(1)) {
    const hasEnded = empty(reader, taken);
    const size = sizeOf(taken);
    if (isOnlyReader && size <= PIPE_ROOM) {
      const grown = writeAtHead(reader, Buffer.concat(taken));
      if (!grown) return 0;
      taken = grown;
    }
    if (hasEnded) return (await writeInBackground(taken)) ? 0 : size;
    if (size > MOST_BYTES || performance.now() > deadline) return sizeOf(taken);
  }
}

/** Moves what is in the pipe to `taken`, and says whether its last writer has gone. */
function empty(reader: number, taken: Buffer[]): boolean {
  const buffer = Buffer.allocUnsafe(PIPE_ROOM);
  for (let size = sizeOf(taken), count = 0; size <= MOST_BYTES; size += count) {
    count = unlessBlocked(() => readSync(reader, buffer));
    if (count <= 0) return count === 0;
    taken.push(Buffer.from(buffer.subarray(0, count)));
  }
  return false;
}

/**
 * The pipe's own writer may get in first, which would put `bytes` out of order. So they follow a
 * marker in the same write, and are at the head if the marker is what comes out next. If not, it
 * takes everything out again, and returns that in its true order.
 */
function writeAtHead(reader: number, bytes: Buffer): Buffer[] | undefined {
  const writer = reopenStdin(constants.O_WRONLY | constants.O_NONBLOCK);
  if (writer === undefined) return [bytes];
  const marker = Buffer.from(Array.from({ length: 16 }, () => Math.random() * 256));
  const block = Buffer.concat([marker, bytes]);
  const written = unlessBlocked(() => writeSync(writer, block));
  closeSync(writer);
  if (written < 0) return [bytes];

  const head = Buffer.alloc(marker.length);
  const count = unlessBlocked(() => readSync(reader, head));
  if (written === block.length && head.equals(marker)) return undefined;

  const chunks = [head.subarray(0, Math.max(count, 0))];
  empty(reader, chunks);
  const mixed = Buffer.concat(chunks);
  const at = mixed.indexOf(block.subarray(0, written));
  if (at < 0) throw new Error('another process read stdin while dasi was putting some of it back');
  return [bytes, mixed.subarray(0, at), mixed.subarray(at + written)];
}

/** With no other writer left, order is safe. `cat` ends when all is read, or the readers leave. */
async function writeInBackground(chunks: Buffer[]): Promise<boolean> {
  const writer = reopenStdin(constants.O_WRONLY);
  if (writer === undefined) return false;
  const spool = new Spool();
  try {
    for (const chunk of chunks) spool.append(chunk);
    await once(spawn('cat', { stdio: [spool.fd, writer, 'ignore'] }), 'spawn');
    return true;
  } catch {
    return false;
  }
}

/** The count of a read or write, or -1 if it would have had to wait. */
function unlessBlocked(transfer: () => number): number {
  try {
    return transfer();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EAGAIN') return -1;
    throw error;
  }
}

function sizeOf(chunks: Buffer[]): number {
  return chunks.reduce((size, chunk) => size + chunk.length, 0);
}
