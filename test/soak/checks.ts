// Each check gives the faults that it finds, in words.
import type { Order, Outcome, Usage } from './service.ts';

/** Compiled code and the drivers' caches take this much to settle. */
const ALLOWANCES: Usage = { heap: 1.5e6, descriptors: 0, timers: 0 };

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

/** Compares the service at rest halfway through, when it has warmed up, and at the end. */
export function checkFlat(usages: Usage[]): string[] {
  const warm = usages[Math.floor((usages.length - 1) / 2)] as Usage;
  const last = usages.at(-1) as Usage;
  return (Object.keys(ALLOWANCES) as (keyof Usage)[])
    .filter((key) => last[key] > warm[key] + ALLOWANCES[key])
    .map((key) => `The service's ${key} grew from ${warm[key]} to ${last[key]}`);
}
