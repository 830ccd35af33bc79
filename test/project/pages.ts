import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Every Markdown page of the project, by its path from the root. */
export const pages = [
  ...readdirSync('.'),
  ...readdirSync('docs', { recursive: true }).map((file) => `docs/${file}`),
].filter((file) => file.endsWith('.md'));

function anchorsOf(page: string): string[] {
  return [...readFileSync(page, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

/** The relative links of a page whose file or heading is missing. */
export function brokenLinks(page: string): string[] {
  return [...readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)]
    .filter(([, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
    })
    .map(([link]) => link);
}
