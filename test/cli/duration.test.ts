import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatDuration, parseDuration } from '../../src/cli/duration.ts';

fc.configureGlobal({ seed: 124, numRuns: 5000 });

const UNITS = Object.entries({ d: 86_400_000n, h: 3_600_000n, m: 60_000n, s: 1000n, ms: 1n });

/** A duration's text, and its value worked out in whole microseconds. */
const written = fc
  .tuple(fc.subarray(UNITS, { minLength: 1 }), fc.infiniteStream(fc.nat(999_999)))
  .map(([units, amounts]) => {
    const parts = units.map(([name, ms]) => ({ name, ms, thousandths: amounts.next().value }));
    const micros = parts.reduce((sum, { ms, thousandths }) => sum + ms * BigInt(thousandths), 0n);
    const texts = parts.map(({ name, thousandths }) => `${thousandths / 1000}${name}`);
    return { texts, ms: Number(micros) / 1000 };
  });

test.each([
  ['0', 0],
  ['250ms', 250],
  ['1.1s', 1100],
  ['.5m', 30_000],
  ['1m5ms', 60_005],
  ['1h30m', 5_400_000],
  ['30d', 2_592_000_000],
])('%s is %d ms', (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
});

test.each(['', '5', 's', '-1s', '1e3s', '1,5s', '1.s', '1 s', '1M', '1sec', '1m30', '1s\n', '１s'])(
  '%j is refused',
  (text) => expect(parseDuration(text)).toBeUndefined(),
);

test('an amount too large to count in milliseconds is refused', () => {
  expect(parseDuration(`${'9'.repeat(100_000)}d`)).toBeUndefined();
});

test('any well-formed duration has its exact value', () => {
  fc.assert(fc.property(written, ({ texts, ms }) => parseDuration(texts.join('')) === ms));
});

test('units repeated or out of order are refused', () => {
  fc.assert(
    fc.property(written, ({ texts }) => {
      expect(parseDuration(texts.join('') + texts[0])).toBeUndefined();
      if (texts.length > 1) expect(parseDuration(texts.toReversed().join(''))).toBeUndefined();
    }),
  );
});

test('one stray character anywhere is refused', () => {
  const stray = fc.string({ unit: 'binary', minLength: 1, maxLength: 1 });
  const nearMiss = fc.constantFrom(...' +-,eE\n');
  fc.assert(
    fc.property(written, fc.oneof(stray, nearMiss), fc.nat(), ({ texts }, character, place) => {
      fc.pre(!/[\d.dhms]/.test(character));
      const text = texts.join('');
      const at = place % (text.length + 1);
      expect(parseDuration(text.slice(0, at) + character + text.slice(at))).toBeUndefined();
    }),
  );
});

test('any jumble is refused, or is finite and ends in a unit', () => {
  const jumble = fc.string({ unit: fc.constantFrom(...'0019..dhmss-e ') });
  fc.assert(
    fc.property(jumble, (text) => {
      const ms = parseDuration(text);
      return ms === undefined || (ms >= 0 && ms < Infinity && /^0$|[dhms]$/.test(text));
    }),
  );
});

test('what is printed can be typed back, to within its rounding', () => {
  const anySize = fc.integer({ min: 0, max: 15_000 }).map((power) => 10 ** (power / 1000));
  fc.assert(
    fc.property(
      anySize,
      (ms) => Math.abs(Number(parseDuration(formatDuration(ms))) / ms - 1) < 0.01,
    ),
  );
});

test.each([
  [0, '0ms'],
  [999.7, '1s'],
  [12_840, '12.8s'],
  [59_990, '1m'],
  [3_725_000, '1h2m5s'],
])('%d ms prints as %s', (ms, text) => {
  expect(formatDuration(ms)).toBe(text);
});
