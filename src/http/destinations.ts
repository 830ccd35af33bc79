import { Traffic } from '../traffic/traffic.ts';
import type { HttpPolicy } from './options.ts';

const MOST_KEYS = 1000;

/** The traffic state of each key. Past `MOST_KEYS`, the idle ones used longest ago are dropped. */
export class Destinations {
  /** In the order of their last use. */
  readonly #byKey = new Map<string | undefined, Traffic>();
  readonly #policy: HttpPolicy;

  constructor(policy: HttpPolicy) {
    this.#policy = policy;
  }

  trafficTo(url: URL | undefined): Traffic {
    const policy = this.#policy;
    const key = url && (policy.key ? policy.key(url) : url.origin);
    // A custom key may hold a secret, so it is never the name.
    const traffic =
      this.#byKey.get(key) ?? new Traffic({ ...policy, name: policy.name ?? url?.origin });
    this.#byKey.delete(key);
    // A request adds at most one key, so looking at two shrinks the map after a burst.
    this.#dropOldest();
    this.#dropOldest();
    this.#byKey.set(key, traffic);
    return traffic;
  }

  #dropOldest(): void {
    if (this.#byKey.size < MOST_KEYS) return;
    const [key, traffic] = this.#byKey.entries().next().value as [string, Traffic];
    this.#byKey.delete(key);
    if (!traffic.isIdle || traffic.breakerState === 'open') this.#byKey.set(key, traffic);
  }
}
