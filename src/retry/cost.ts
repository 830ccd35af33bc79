import type { Cost, Dependency } from './limiter.ts';
import { check, isDuration, refuse } from './rules.ts';

/** Refuses a cost that names no limit's unit, or that could never fit. */
export function checkCost(cost: Cost, limits: Dependency['limits'] = []): void {
  for (const unit in cost) {
    const amount = cost[unit];
    let most = Infinity;
    for (const each of limits) if (each.unit === unit) most = Math.min(most, each.limit);
    if (most === Infinity) refuse(`cost.${unit} is not the unit of any rateLimit`);
    if (!isDuration(amount) || amount > most)
      check(`cost.${unit}`, amount, [() => false, `from 0 to its rateLimit of ${most}`]);
  }
}
