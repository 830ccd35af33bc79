import { expect, onTestFinished, test, vi } from 'vitest';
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
  [{ date, 'retry-after': reset }, 7000],
  [{ date, 'retry-after': `${reset}000` }, 7000],
  [{ date, 'retry-after': `${reset}000000` }, undefined],
  [{ 'retry-after': '999999999' }, undefined],
  [{ 'retry-after': '1500000000' }, undefined],
  [{ 'x-amz-retry-after': '7000' }, 7000],
  ...[`${reset}000`, '7', '7s', '7000ms', '0m7.0s', '2031-03-09T03:00:07+01:00'].map((time) => [
    { date, 'X-RateLimit-Remaining': '0', 'X-RateLimit-Reset': time },
    7000,
  ]),
  ...['-1', '0', '1..s', '2031-03-09T02:00:07', 'soon'].map((time) => [
    { date, 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': time },
    undefined,
  ]),
  [{ date, 'x-rate-limit-remaining': '0', 'x-rate-limit-reset': reset }, 7000],
  [{ 'ratelimit-remaining': '0', 'ratelimit-reset': '7' }, 7000],
  [{ 'ratelimit-remaining': '0', 'ratelimit-reset': '7', 'retry-after': '2' }, 2000],
  [{ ratelimit: 'limit=100, remaining=0, reset=7' }, 7000],
  [{ 'beta-ratelimit': '"a";r=0;t=7' }, 7000],
  [{ 'x-ratelimit-remaining-tokens': '0', 'x-ratelimit-reset-tokens': '2m59.5s' }, 179_500],
  [
    {
      date,
      'anthropic-ratelimit-input-tokens-remaining': '0',
      'anthropic-ratelimit-input-tokens-reset': '2031-03-09T02:01Z',
    },
    60_000,
  ],
  [
    { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': reset, 'x-ratelimit-reset-after': '1.5' },
    1500,
  ],
  [
    { 'x-hubspot-ratelimit-remaining': '0', 'x-hubspot-ratelimit-interval-milliseconds': '7000' },
    7000,
  ],
])('the hint in %j is %s', (headers, hint) => {
  expect(parseHint(headers)).toBe(hint);
});

test('a reset alone is a hint on a 429 only', () => {
  const hints = [429, 503].map((status) => parseHint({ 'ratelimit-reset': '7' }, status));
  expect(hints).toEqual([7000, undefined]);
});

test("a local clock that agrees with the server's date gives the fraction of a second", () => {
  const now = vi.spyOn(Date, 'now').mockReturnValue(Date.parse(date) + 600);
  onTestFinished(() => now.mockRestore());
  expect(parseHint({ date, 'x-ratelimit-reset': reset }, 429)).toBe(6400);
});

test('a missing header reads as empty', () => {
  expect([readHeader({}, 'date'), readHeader(new Headers(), 'date')]).toEqual(['', '']);
});
