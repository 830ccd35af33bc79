import { scenarios, simulate } from 'dasi/simulate';
import { describe, expect, test } from 'vitest';

const STRATEGIES = {
  'no delay': { baseDelay: 0 },
  exponential: { jitter: 'none' },
  equal: { jitter: 'equal' },
  full: { jitter: 'full' },
  decorrelated: { jitter: 'decorrelated', baseDelay: 5 },
};

// Writes sent and milliseconds taken, as means of 1,000 runs of aws-samples/aws-arch-backoff-simulator.
describe.each([
  [10, [50.7, 379], [50.9, 3504], [42.5, 726], [39.1, 468], [37.7, 439]],
  [50, [690, 1140], [625, 36_509], [347, 4218], [332, 2926], [374, 2205]],
  [100, [2423, 2027], [1854, 63_292], [812, 6597], [796, 4914], [1002, 4574]],
  [190, [8005, 3537], [5164, 101_192], [1759, 9419], [1772, 7448], [2432, 7881]],
])("%d clients agree with AWS's simulator", (count, ...cells) => {
  const rows = Object.keys(STRATEGIES).map((name, index) => [name, ...cells[index]]);
  test.each(rows)('%s', { timeout: 300_000 }, async (name, writes, time) => {
    const scenario = { ...scenarios.contention, arrivals: { count }, processes: count };
    let [meanWrites, meanTime] = [0, 0];
    for (let seed = 1; seed <= 100; seed++) {
      const { requests, duration, lost } = await simulate(scenario, {
        strategy: STRATEGIES[name],
        seed,
      });
      expect(lost).toBe(0);
      meanWrites += requests / 100;
      meanTime += duration / 100;
    }
    expect(Math.abs(meanWrites / writes - 1)).toBeLessThan(0.03);
    expect(Math.abs(meanTime / time - 1)).toBeLessThan(0.12);
  });
});
