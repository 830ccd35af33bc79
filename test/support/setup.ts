import { installPrograms } from './install.ts';

/** Runs before the first file. Files run side by side, and one could find a program half installed. */
export function setup(): void {
  installPrograms();
}
