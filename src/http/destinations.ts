import { Traffic, type TrafficPolicy } from '../traffic/traffic.ts';

const MOST_KEYS = 1000;

/** The traffic state of each key. Past `MOST_KEYS`, the idle ones used longest ago are dropped. */
export class Destinations {
  /** Once it is full, a key moves to the end when it is used. */
  readonly #byKey = new Map<string | undefined, Traffic>();
  readonly #policy: TrafficPolicy;

  constructor(policy: TrafficPolicy) {
    this.#policy = policy;
  }

  /** `name` labels the key's traffic if it is new. A custom key may hold a secret, so it cannot. */
  trafficTo(key: string | undefined, name: string | undefined): Traffic {
    const byKey = this.#byKey;
    let traffic = byKey.get(key);
    if (traffic && byKey.size < MOST_KEYS) return traffic;

    traffic ??= new Traffic({ ...this.#policy, name });
    byKey.delete(key);
    // A request adds at most one key, so looking at two shrinks the map after a burst.
    this.#dropOldest();
    this.#dropOldest();
    byKey.set(key, traffic);
    return traffic;
  }

  #dropOldest(): void {
    if (this.#byKey.size < MOST_KEYS) return;
    const [key, traffic] = this.#byKey.entries().next().value as [string, Traffic];
    this.#byKey.delete(key);
    if (!traffic.isIdle || traffic.breakerState === 'open') this.#byKey.set(key, traffic);
  }
}
