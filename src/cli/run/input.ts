import { fstatSync } from 'node:fs';
import { reopenStdin } from './descriptors.ts';
import { FileInput } from './file-input.ts';
import type { Input } from './launch.ts';
import { PipedInput } from './piped-input.ts';

/** How stdin is to reach each attempt. A terminal or /dev/null is simply shared. */
export function openInput(): Input | undefined {
  const stats = fstatSync(0);
  const file = stats.isFile() ? reopenStdin() : undefined;
  if (file !== undefined) return new FileInput(file);
  return stats.isFIFO() || stats.isSocket() || stats.isFile() ? new PipedInput() : undefined;
}
