import { fileURLToPath } from 'node:url';
import manifest from '../../package.json' with { type: 'json' };

/** The built command. */
export const BIN = fileURLToPath(new URL(`../../${manifest.bin.dasi}`, import.meta.url));
