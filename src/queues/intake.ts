import { isUnwell } from '../classify/diagnosis.ts';
import { onAbort } from '../retry/abort.ts';
import { instant } from '../retry/instant.ts';
import {
  type Limiter,
  NO_EVIDENCE,
  type Permit,
  type PermitRequest,
  type Refusal,
  type Sample,
  type Wait,
} from '../retry/limiter.ts';
import { DEFAULT_POLICY } from '../retry/policy.ts';
import { Traffic } from '../traffic/traffic.ts';
import type { Delivery } from './delivery.ts';
import type { QueuePolicy } from './options.ts';
import { Outage } from './outage.ts';

/** The broker keeps a message for as long as it takes, so after a refusal it asks again. */
const ASK_AGAIN = 1000;

/** A message is run again in hand at most so often, and after a server's wait of at most so long. */
const MOST_RERUNS = 8;
const LONGEST_HINT = 60_000;

/** The right to run a handler once. */
export interface Pass {
  readonly place: Permit;
  readonly permit: Permit;
  /** The outage's count of successes when it was given. */
  readonly successes: number;
}

type Waiting = Pick<Delivery<unknown>, 'attempt' | 'signal' | 'turn' | 'holdUntil'>;

/** Takes messages through the limiters that calls use, and tells those how each handler did. */
export class Intake {
  private readonly policy: QueuePolicy<never>;
  private readonly traffic: Traffic;
  private readonly places: Limiter;
  private readonly outage: Outage;
  private readonly request: PermitRequest;
  /** The count of successes when a retry was last throttled. */
  private retryThrottledAt = -1;

  constructor(policy: QueuePolicy<never>) {
    const { name, clock, random, concurrency, pacing, rateLimit, share, cost } = policy;
    const limits = { concurrency, pacing, rateLimit, share };
    const traffic = new Traffic({ ...DEFAULT_POLICY, name, clock, random, cost, ...limits });
    const outage = new Outage(clock, random);
    this.policy = policy;
    this.traffic = traffic;
    this.places = traffic.calls as Limiter;
    this.outage = outage;
    // Each asks as a first attempt: the broker has spaced the retries, and one that is held takes
    // the place of a message behind it.
    const asking = { maxRetryAfter: Infinity, cost };
    this.request = { attempts: 0, health: undefined, waited: 0, held: 0, policy: asking };
    policy.observer?.onTraffic?.({
      name,
      breakerState: undefined,
      totals: traffic.totals,
      get limit() {
        return traffic.limit;
      },
      get queued() {
        return traffic.queued + outage.waiting.size;
      },
    });
  }

  /** Gives a pass, after at least `delay` milliseconds; or nothing, if the message cannot wait so long. */
  enter(message: Waiting, delay = 0): Pass | undefined | Promise<Pass | undefined> {
    if ((message.turn ?? message.signal).aborted) return undefined;
    if (delay || this.isHeldBack(message)) return this.enterLater(message, delay);
    const place = this.places.acquire(this.request);
    if (typeof place !== 'object') return this.enterLater(message, 0);
    const permit = this.traffic.attempts.acquire(this.request);
    return typeof permit === 'object'
      ? { place, permit, successes: this.outage.successes }
      : this.withPermit(message, place, permit);
  }

  /**
   * Gives a pass back, with what its handler showed. True if the handler only met the dependency's
   * limit, so that the message is to run again without that counting as an attempt.
   */
  leave(pass: Pass, attempt: number, reruns: number, sample: Sample): boolean {
    const { outage } = this;
    const { health, after = 0 } = sample;
    const isPaced = this.policy.pacing && !instant.wait;
    if (health === 'throttled') this.traffic.totals.refusals++;
    if (health === 'well') outage.succeeded();
    else if (isPaced && isUnwell(health) && health !== 'throttled') {
      outage.failed(attempt, pass.successes);
    }
    // Any other failure may be the message's own. So may a run of refused retries.
    let isLimit = health === 'throttled';
    if (isLimit && attempt > 1) {
      isLimit = this.retryThrottledAt !== outage.successes;
      this.retryThrottledAt = outage.successes;
    }
    const wasSearch = pass.permit.release(isLimit || health === 'well' ? sample : NO_EVIDENCE);
    pass.place.release();
    // With few handlers the pacer sees no backlog, which is in the broker. But a wait that is
    // meant for this message alone is better kept there.
    const isExcused = !!wasSearch || (!after && reruns < 2 && outage.successes > 0);
    return isPaced && isLimit && isExcused && reruns < MOST_RERUNS && after <= LONGEST_HINT;
  }

  private isHeldBack({ attempt }: Waiting): boolean {
    return attempt === 1 && this.outage.isOn && !instant.wait;
  }

  private async enterLater(message: Waiting, delay: number): Promise<Pass | undefined> {
    if (delay && !(await this.sleep(message, delay))) return undefined;
    for (;;) {
      const isProbe = this.isHeldBack(message);
      if (isProbe && !(await this.hold(message, this.outage.wait))) return undefined;
      const answer = this.places.acquire(this.request);
      const place = typeof answer === 'function' ? (await this.hold(message, answer))?.[0] : answer;
      if (typeof place !== 'object') return undefined;
      if (isProbe || !this.isHeldBack(message)) {
        return this.withPermit(message, place, this.traffic.attempts.acquire(this.request));
      }
      // An outage began while it waited for its place.
      place.release();
    }
  }

  private async withPermit(
    message: Waiting,
    place: Permit,
    first: Permit | Refusal | Wait<Permit | Refusal>,
  ): Promise<Pass | undefined> {
    for (let answer = first; ; answer = this.traffic.attempts.acquire(this.request)) {
      const permit =
        typeof answer === 'function' ? (await this.hold(message, answer))?.[0] : answer;
      if (typeof permit === 'object') return { place, permit, successes: this.outage.successes };
      if (!permit || !(await this.sleep(message, ASK_AGAIN))) break;
    }
    place.release();
    return undefined;
  }

  private sleep(message: Waiting, delay: number): Promise<unknown> {
    return this.wait<void>(message, (done) => this.policy.clock.schedule(done, delay));
  }

  private async hold<T>(message: Waiting, begin: Wait<T>): Promise<[T] | undefined> {
    const { clock } = this.policy;
    const since = clock.now();
    const result = await this.wait(message, begin);
    this.traffic.totals.held += clock.now() - since;
    return result;
  }

  /** The result of a wait, or nothing if the message has to be let go first. */
  private wait<T>(message: Waiting, begin: Wait<T>): Promise<[T] | undefined> {
    const { clock } = this.policy;
    const { signal, turn = signal, holdUntil } = message;
    return new Promise((resolve) => {
      if (turn.aborted) return resolve(undefined);
      const end = (result?: [T]): void => {
        forget();
        cancelTimer?.();
        if (!result) cancel();
        resolve(result);
      };
      const forget = onAbort(turn, end);
      const cancelTimer =
        holdUntil === undefined
          ? undefined
          : clock.schedule(end, Math.max(holdUntil - clock.now(), 0));
      const cancel = begin((result) => end([result]));
    });
  }
}
