// Each check gives the faults that it finds, in words.
import type { Visit } from './customers.ts';
import type { Outcome, Usage } from './reports.ts';
import type { Order, Settings } from './service.ts';

/** The drivers' caches take this much to settle. */
const ALLOWANCES: Usage = { heap: 1.5e6, descriptors: 0, timers: 0 };
/** Milliseconds that a busy machine may add to an answer, and put between a permit and its attempt. */
const LAG = { answer: 3000, start: 100 };

/** Compares what was applied with what should have been. A write in doubt may go either way. */
export function checkWrites(
  what: string,
  expected: Map<string, Outcome>,
  applied: string[],
): string[] {
  const faults: string[] = [];
  const seen = new Set<string>();
  for (const id of applied) {
    if (seen.has(id)) faults.push(`${what} ${id} was applied twice`);
    if ((expected.get(id) ?? 'not applied') === 'not applied') {
      faults.push(`${what} ${id} was applied, and its caller was not told`);
    }
    seen.add(id);
  }
  for (const [id, outcome] of expected) {
    if (outcome === 'applied' && !seen.has(id)) faults.push(`${what} ${id} was lost`);
  }
  return faults;
}

export function checkBalances(orders: Order[], balances: number[]): string[] {
  return balances.flatMap((balance, account) => {
    const own = orders.filter((order) => order.account === account);
    const due = own.reduce((sum, order) => sum + order.amount, 0);
    return balance === due ? [] : [`Account ${account} holds ${balance}, not ${due}`];
  });
}

/** Every request is answered, and by its deadline if it wrote nothing. */
export function checkVisits(visits: Visit[], { deadline }: Settings): string[] {
  return visits.flatMap(({ status, took }) => {
    if (!status) return ['A request got no answer'];
    const isLate = status === 504 && took > deadline + LAG.answer;
    return isLate ? [`A request outlived its deadline, and took ${took.toFixed(0)} ms`] : [];
  });
}

/** The processes together reach the shared limit, and never pass it. */
export function checkRate(starts: number[], { rateLimit: { limit, per } }: Settings): string[] {
  const sorted = starts.toSorted((a, b) => a - b);
  const spans = sorted.slice(limit).map((at, index) => at - (sorted[index] as number));
  const shortest = spans.reduce((a, b) => Math.min(a, b), Infinity);
  if (shortest < per - LAG.start) return [`${limit + 1} lines were sent within ${shortest} ms`];
  return shortest > per + LAG.start ? ['The shared limit was never reached'] : [];
}

/**
 * Compares the service at rest halfway through, when it has warmed up, and at the end. A leak stays,
 * so the lower of the last two readings counts.
 */
export function checkFlat(usages: Usage[]): string[] {
  const [warm, ...later] = usages.slice(Math.floor((usages.length - 1) / 2)) as [Usage, ...Usage[]];
  return (Object.keys(ALLOWANCES) as (keyof Usage)[]).flatMap((key) => {
    const last = Math.min(...later.slice(-2).map((usage) => usage[key]));
    const hasGrown = last > warm[key] + ALLOWANCES[key];
    return hasGrown ? [`The service's ${key} grew from ${warm[key]} to ${last}`] : [];
  });
}
