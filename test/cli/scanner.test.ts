import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Scanner } from '../../src/cli/run/scanner.ts';

function matches(pattern: string, text: string, chunkSize = 65_536) {
  const matched = new Set<RegExp>();
  const scanner = new Scanner([new RegExp(pattern, 'g')], matched);
  const bytes = Buffer.from(text);
  for (let at = 0; at < bytes.length; at += chunkSize)
    scanner.scan(bytes.subarray(at, at + chunkSize));
  scanner.endLine();
  return matched.size === 1;
}

test.each([
  ['^error 503$', 'a\nerror 503\r\nb', true],
  ['^done$', '10%\r50%\rdone', true],
  ['code E503', '\x1b[31mcode\x1b[39m E503\n', true],
  ['다시', '제발 다시\n', true],
  ['503$', '5030\n', false],
  ['^503', '1503\n', false],
  ['a\\sb', 'a\nb', false],
])('/%s/ on %j is %s, wherever the chunks end', (pattern, text, expected) => {
  for (const size of [1, 2, 3, 100]) expect(matches(pattern, text, size)).toBe(expected);
});

test('a long line matches as it would whole', () => {
  const nearCut = fc.tuple(
    fc.constantFrom(12_288, 16_384, 28_671),
    fc.integer({ min: -8, max: 8 }),
  );
  fc.assert(
    fc.property(nearCut, fc.integer({ min: 500, max: 70_000 }), ([cut, shift], size) => {
      const line = `${'x'.repeat(cut + shift)}5031${'x'.repeat(30_000)}`;
      for (const pattern of ['5031', '503.*', '503\\b', '503$', '^x?503', 'x$']) {
        expect(matches(pattern, line, size), pattern).toBe(new RegExp(pattern).test(line));
      }
    }),
    { seed: 1, numRuns: 300 },
  );
});
