import { expect, test } from 'vitest';
import { parseHint, readHeader } from '../../src/classify/hints.ts';

const date = 'Sun, 09 Mar 2031 02:00:00 GMT';
const later = 'Sun, 09 Mar 2031 02:00:07 GMT';
const reset = String(Date.parse(later) / 1000);

test.each([
  [{ 'retry-after': '1.25' }, 1250],
  [{ 'retry-after': 'in 5' }, undefined],
  [{ 'retry-after': '1e3' }, undefined],
  [{ 'retry-after': '+5' }, undefined],
  [{ date, 'retry-after': later }, 7000],
  [{ date, 'retry-after': '2032-01-01' }, undefined],
  [{ date, 'retry-after': `1 ${later}` }, undefined],
  [{ date, 'retry-after': `${later}-0100` }, undefined],
  [{ date, 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': reset }, 7000],
  [{ date, 'x-ratelimit-remaining': '1', 'x-ratelimit-reset': reset }, undefined],
  [{ date, 'x-ratelimit-reset': reset }, undefined],
  [{ ratelimit: '"burst";t=7;r=0' }, 7000],
  [{ ratelimit: '"burst";r=0' }, undefined],
])('the hint in %j is %s', (headers, hint) => {
  expect(parseHint(headers)).toBe(hint);
});

test('a missing header reads as empty', () => {
  expect([readHeader({}, 'date'), readHeader(new Headers(), 'date')]).toEqual(['', '']);
});
