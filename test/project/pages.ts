import { readdirSync } from 'node:fs';

/** Every Markdown page of the project, by its path from the root. */
export const pages = [
  ...readdirSync('.'),
  ...readdirSync('docs', { recursive: true }).map((file) => `docs/${file}`),
].filter((file) => file.endsWith('.md'));
