// What release 0.1.0 left in each broker, read back with the bare drivers: a message that had failed
// twice and was waiting, and one that was dead after two attempts. Never regenerate them.
import { readFileSync } from 'node:fs';

export const SAMPLES = JSON.parse(
  readFileSync(new URL('0.1.0.json', import.meta.url), 'utf8'),
  (_, value) => (value?.base64 === undefined ? value : Buffer.from(value.base64, 'base64')),
);
