import { readFileSync } from 'node:fs';
import { relative } from 'node:path';
import { expect, test } from 'vitest';
import { brokenLinks, pages } from './pages.ts';

test.each(pages)('the links in %s lead somewhere', (page) => {
  expect(brokenLinks(page)).toEqual([]);
});

test('the index lists every guide and reference page', () => {
  const index = readFileSync('docs/README.md', 'utf8');
  const manual = pages.filter((page) => /^docs\/\w+\//.test(page));
  expect(manual.filter((page) => !index.includes(`](${relative('docs', page)})`))).toEqual([]);
});
