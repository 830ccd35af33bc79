import {
  type Stats,
  Traffic,
  type TrafficControls,
  type TrafficPolicy,
} from '../traffic/traffic.ts';
import { OriginPacer } from './origin-pacer.ts';

const MOST_KEYS = 1000;

/** The traffic state of each key. Past `MOST_KEYS`, the idle ones used longest ago are dropped. */
export class Destinations implements TrafficControls {
  /** Once it is full, a key moves to the end when it is used. */
  readonly #byKey = new Map<string | undefined, Traffic>();
  readonly #policy: TrafficPolicy;
  /** The counts of the keys that have been dropped. */
  #dropped: Stats = { calls: 0, retries: 0, gaveUp: 0, inFlight: 0, queued: 0 };
  #isStopped = false;

  constructor(policy: TrafficPolicy) {
    this.#policy = policy;
  }

  /** `name` labels the key's traffic if it is new. A custom key may hold a secret, so it cannot. */
  trafficTo(key: string | undefined, name: string | undefined): Traffic {
    const byKey = this.#byKey;
    let traffic = byKey.get(key);
    if (traffic && byKey.size < MOST_KEYS) return traffic;

    traffic ??= new Traffic({ ...this.#policy, name }, key, (create) => new OriginPacer(create));
    if (this.#isStopped && traffic.isIdle) void traffic.stopRetrying();
    byKey.delete(key);
    // A request adds at most one key, so looking at two shrinks the map after a burst.
    this.#dropOldest();
    this.#dropOldest();
    byKey.set(key, traffic);
    return traffic;
  }

  stats(): Stats {
    return [...this.#byKey.values()].reduce(addTo, this.#dropped);
  }

  async stopRetrying(): Promise<void> {
    this.#isStopped = true;
    const all = (): Traffic[] => [...this.#byKey.values()];
    // A fallback, or a later call, may have gone to a key that was idle.
    do await Promise.all(all().map((traffic) => traffic.stopRetrying()));
    while (!all().every(({ isIdle }) => isIdle));
  }

  #dropOldest(): void {
    if (this.#byKey.size < MOST_KEYS) return;
    const [key, traffic] = this.#byKey.entries().next().value as [string, Traffic];
    this.#byKey.delete(key);
    if (!traffic.isDisposable) this.#byKey.set(key, traffic);
    else this.#dropped = addTo(this.#dropped, traffic);
  }
}

function addTo(total: Stats, traffic: Traffic): Stats {
  const sum = traffic.stats();
  for (const name of Object.keys(sum) as (keyof Stats)[]) sum[name] += total[name];
  return sum;
}
