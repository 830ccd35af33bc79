import type { Writable } from 'node:stream';

/** Resolves once `data` is written, so that exiting cannot lose it. */
export function write(stream: Writable, data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    // A failure reaches the callback, but would also crash the process as an unheard event.
    stream.once('error', reject);
    stream.write(data, (error) => {
      if (error) return reject(error);
      stream.off('error', reject);
      resolve();
    });
  });
}

/** Writes to stderr. Nobody listening there is no reason to stop. */
export async function log(data: string | Uint8Array): Promise<void> {
  if (!process.stderr.errored) await write(process.stderr, data).catch(() => {});
}

export function print(text: string): Promise<void> {
  return write(process.stdout, `${text}\n`);
}

export function printJson(value: unknown): Promise<void> {
  return print(JSON.stringify(value, null, 2));
}

/** Text from a file or an argument, with nothing left in it that a terminal would obey. */
export function printable(text: string): string {
  // Not \p{Cc}, whose tables would be loaded at every start.
  return text.replace(/[^ -~\xa0-\uffff]/g, ' ');
}

/** Lines up cells in columns: to the right, except in those that are `leftAligned`. */
export function formatTable(rows: string[][], leftAligned: number[]): string {
  const width = (column: number): number =>
    Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const pad = (cell: string, column: number): string =>
    leftAligned.includes(column) ? cell.padEnd(width(column)) : cell.padStart(width(column));
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}
