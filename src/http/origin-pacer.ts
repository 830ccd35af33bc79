import { QuotaReader } from '../classify/quota.ts';
import {
  type Account,
  type Limiter,
  NO_EVIDENCE,
  type Permit,
  type PermitRequest,
  type Sample,
  sumOfLimits,
} from '../retry/limiter.ts';
import { chain, UNLIMITED } from '../traffic/chain.ts';
import type { Pacer } from '../traffic/pacer.ts';
import type { Pacing } from '../traffic/traffic.ts';

const MOST_CREDENTIALS = 1000;

/** Once this many credentials have been used only once, such ones are taken for signatures. */
const SIGNATURES = 8;

/** What is known of the requests with one credential. */
export interface Credential extends Account {
  readonly pacer: Pacer;
  readonly quotaReader: QuotaReader;
  isReused: boolean;
}

/**
 * Paces the requests to one origin. Each credential has a pacer of its own, which alone hears its
 * quota and its 429s. Behind those stands a common one, which hears how well the origin is.
 */
export class OriginPacer implements Pacing {
  /** By fingerprint, the one used longest ago first. */
  readonly #credentials = new Map<number, Credential>();
  readonly #create: () => Pacer;
  readonly #common: Pacer;
  readonly #limiter: Limiter;
  #usedOnce = 0;

  constructor(create: () => Pacer) {
    this.#create = create;
    this.#common = create();
    this.#limiter = chain(
      { acquire: (request) => credentialOf(request).pacer.acquire(request) },
      { acquire: (request) => this.#acquireCommon(request) },
    );
  }

  get queued(): number {
    let sum = this.#common.queued;
    for (const { pacer } of this.#credentials.values()) sum += pacer.queued;
    return sum;
  }

  /** The credentials' limits add up, within the origin's. */
  get limit(): Pacing['limit'] {
    const limits = [...this.#credentials.values()].map(({ pacer }) => pacer.limit);
    const of = (kind: keyof Pacing['limit']): number =>
      Math.min(this.#common.limit[kind], sumOfLimits(limits, kind) || Infinity);
    return { rate: of('rate'), concurrency: of('concurrency') };
  }

  /** To be called once for each call. */
  use(fingerprint: number): Credential {
    const known = this.#credentials.get(fingerprint);
    const credential = known ?? {
      pacer: this.#create(),
      quotaReader: new QuotaReader(),
      isReused: false,
      failure: undefined,
    };
    if (!known) this.#usedOnce++;
    else if (!known.isReused) this.#usedOnce--;
    credential.isReused = !!known;
    this.#credentials.delete(fingerprint);
    // A call adds at most one, so looking at two shrinks the map after a burst.
    this.#dropOldest();
    this.#dropOldest();
    this.#credentials.set(fingerprint, credential);
    return credential;
  }

  acquire(request: PermitRequest): ReturnType<Limiter['acquire']> {
    return this.#limiter.acquire(request);
  }

  /** Other processes do not say whose refusal it was. */
  hear(wait: number): void {
    const [first, second] = this.#credentials.values();
    (first && !second ? first.pacer : this.#common).hear(wait);
  }

  #acquireCommon(request: PermitRequest): ReturnType<Limiter['acquire']> {
    const credential = credentialOf(request);
    const isOnly = this.#credentials.size === 1;
    const { attempts, health, waited, held, policy } = request;
    // A retry after a 429 is paced already, and a lone credential's pacer knows all that this one does.
    const asFirst = isOnly || (health === 'throttled' && !this.#isSignature(credential));
    const answer = this.#common.acquire(
      asFirst ? { attempts, health: 'unknown', waited, held, policy } : request,
    );
    const filter = (permit: Permit): Permit => ({
      isLast: !!permit.isLast,
      started: () => permit.started?.(),
      release: (sample) => permit.release(sample && this.#commonPart(sample, credential)),
    });
    if (typeof answer === 'object') return filter(answer);
    if (isOnly) return UNLIMITED.acquire(request);
    if (typeof answer === 'string') return answer;
    return (done) => answer((late) => done(typeof late === 'string' ? late : filter(late)));
  }

  /** A quota is obeyed with no probes, so it never crosses to other credentials, even signatures. */
  #commonPart({ health, after }: Sample, credential: Credential): Sample {
    return health === 'throttled' && !this.#isSignature(credential)
      ? NO_EVIDENCE
      : { health, after };
  }

  #isSignature({ isReused }: Credential): boolean {
    return !isReused && this.#usedOnce >= SIGNATURES;
  }

  #dropOldest(): void {
    const credentials = this.#credentials;
    if (credentials.size < MOST_CREDENTIALS) return;
    const [key, oldest] = credentials.entries().next().value as [number, Credential];
    credentials.delete(key);
    if (oldest.pacer.queued) credentials.set(key, oldest);
    else if (!oldest.isReused) this.#usedOnce--;
  }
}

function credentialOf({ policy }: PermitRequest): Credential {
  return policy.account as Credential;
}
