import { delayBefore } from '../backoff/delay.ts';
import { attemptLimit, type Schedule } from '../backoff/schedule.ts';
import { diagnoseAs } from '../classify/classify.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import type { Adapter } from '../retry/adapter.ts';
import type { Attempt } from '../retry/attempt.ts';
import { TimeoutError } from '../retry/errors.ts';
import { within } from '../retry/within.ts';
import { LockBusyError } from './errors.ts';
import { Lease } from './lease.ts';
import { type LockPolicy, lockSchedule } from './options.ts';
import { Slots } from './slots.ts';
import type { Claim, LockRequest, LockStore, Queueing } from './store.ts';

/** How long after `wait` the last try may take to answer, so that "busy" is never a guess. */
const GRACE = 1000;

/**
 * A free lock goes to whoever asks first, which is quickest, until a call has been asking for this
 * long. From then on its tries queue at the store.
 */
const QUEUE_AFTER = 250;
/** The longest that one try queues. It is shorter while it takes up a connection that is scarce. */
const LONGEST_QUEUE = { usually: 10_000, ifScarce: 250 };

/** One call's tries at a lock. */
export class Acquisition<Extra> implements Adapter<Lease<Extra>> {
  /** Each step of a try has its own limit, and cleans up after itself. */
  readonly mustSettle = true;
  /** Like the work, they are no part of the wait. */
  readonly sparesFallback = true;
  /** The caller's options, with `wait` as the limit on the whole call. */
  readonly policy: LockPolicy;
  private readonly request: LockRequest;
  private readonly store: LockStore<Extra>;
  private readonly lines: Map<string, Slots>;
  private readonly claim: (attempt: number) => Claim<Extra>;
  private readonly tryLimit: number;
  private readonly began: number;
  /** When `wait` runs out. */
  private readonly deadline: number;
  /** When even a try in progress is cut off. */
  private readonly cutOff: number;
  /** This process's line for the lock, while the call is at the head of it. */
  private turn: Slots | undefined;
  private tries = 0;
  /** When the store first said that the lock was taken. */
  private busySince: number | undefined;
  /** The number of the last try, once that is known. */
  private lastTry = Infinity;
  private busy: LockBusyError | undefined;

  constructor(
    name: string,
    options: LockPolicy,
    store: LockStore<Extra>,
    lines: Map<string, Slots>,
  ) {
    const { clock, totalTimeout } = options;
    const ttl = Math.ceil(options.ttl);
    const wait = options.wait ?? totalTimeout ?? 3 * ttl;
    this.tryLimit = options.attemptTimeout ?? ttl;
    const total = Math.min(totalTimeout ?? Infinity, wait ? wait + GRACE : this.tryLimit);
    this.began = clock.now();
    this.deadline = this.began + Math.min(wait, total);
    this.cutOff = this.began + total;
    this.policy = {
      ...options,
      ...lockSchedule(options),
      totalTimeout: total,
      attemptTimeout: undefined,
    };
    this.request = { name, ttl, clock };
    this.store = store;
    this.lines = lines;
    this.claim = store.open(this.request);
  }

  async attempt(attempt: Attempt): Promise<Lease<Extra>> {
    const { connections } = this.store;
    const { clock } = this.policy;
    // The call's own deadline is left to the steps, so a signal is only needed for other limits.
    const { signals, scopes } = attempt.cancellation ?? {};
    const signal = signals?.length || scopes?.length ? attempt.signal : undefined;
    this.tries = attempt.number;
    // The line only spares the store. A call whose turn never came still gets one try.
    if (!this.turn) {
      const line = this.line();
      const isFirst = line.acquire(this.timeLeft(), clock, signal);
      if (isFirst === true || (await isFirst)) this.turn = line;
    }
    if (connections) await this.queueFor(connections, signal);
    return this.take(signal);
  }

  diagnose(error: unknown): Diagnosis {
    const isBusy = error === this.busy;
    const isLast = this.tries >= this.lastTry || this.timeLeft() <= 0;
    const diagnosis = diagnoseAs(error, isBusy || this.store.isRetryable(error));
    const busy = isBusy && ({ health: 'unknown', schedule: this.scheduleIfBusy() } as const);
    return { ...diagnosis, ...busy, noRetry: isLast ? 'exhausted' : undefined };
  }

  cleanUp(_error: unknown, isLast: boolean): void {
    if (isLast) this.passTurn();
  }

  /** Lets this process's next caller try for the lock. */
  passTurn(): void {
    this.turn?.release();
    if (this.turn?.isUnused) this.lines.delete(this.request.name);
    this.turn = undefined;
  }

  private line(): Slots {
    const line = this.lines.get(this.request.name) ?? new Slots(1);
    this.lines.set(this.request.name, line);
    return line;
  }

  private async queueFor(connections: Slots, signal: AbortSignal | undefined): Promise<void> {
    const { clock } = this.policy;
    if (await connections.acquire(this.timeLeft(), clock, signal)) return;
    // With no lock held, what takes up the connections is tries, so the store may be down.
    if (!connections.holders && (await connections.acquire(this.timeToAnswer(), clock, signal)))
      return;
    signal?.throwIfAborted();
    this.lastTry = this.tries;
    if (!connections.holders) throw new TimeoutError('No connection came free to try the lock on');
    throw this.busyError('every connection that locks may use holds another lock');
  }

  private async take(signal: AbortSignal | undefined): Promise<Lease<Extra>> {
    const { policy, request } = this;
    const { connections } = this.store;
    let claim: Claim<Extra> | undefined;
    try {
      signal?.throwIfAborted();
      claim = this.claim(this.tries);
      const { clock } = policy;
      const queue = this.queueing();
      let sentAt = clock.now();
      const token = await within(claim.take(queue), this.timeToAnswer(queue?.limit), clock, signal);
      if (token !== undefined && queue && clock.now() - sentAt > request.ttl / 3) {
        // It is not known when in that wait the lease began, so it is begun again.
        sentAt = clock.now();
        const isHeld = await within(claim.renew(), this.timeToAnswer(), clock, signal);
        if (!isHeld) throw new TimeoutError('The lease had run out by the end of the wait');
      }
      if (token !== undefined) return new Lease(request, claim, token, sentAt, connections);
      this.busySince ??= sentAt;
    } catch (error) {
      claim?.abandon();
      connections?.release();
      throw error;
    }
    connections?.release();
    throw this.busyError('it is held by someone else');
  }

  /** A call that counts its tries expects each to be brief, so it never queues. */
  private queueing(): Queueing | undefined {
    const { policy, store, busySince } = this;
    if (!store.queues || busySince === undefined || attemptLimit(policy) < Infinity)
      return undefined;
    const now = policy.clock.now();
    const waited = Math.round(now - busySince);
    const longest = LONGEST_QUEUE[store.connections?.areScarce ? 'ifScarce' : 'usually'];
    // It stops in time for an answer, so that a busy lock is not reported as a timeout.
    const limit = Math.floor(Math.min(longest, this.timeLeft(), this.cutOff - now - GRACE));
    return waited >= QUEUE_AFTER && limit > 0 ? { waited, limit } : undefined;
  }

  /** The caller's schedule, except that the last wait ends with `wait`, neither before nor after. */
  private scheduleIfBusy(): Schedule {
    const { policy, tries } = this;
    const left = Math.max(this.timeLeft(), 0);
    const longestSoFar = policy.clock.now() - this.began;
    if (delayBefore(policy, tries, 1, longestSoFar) < left) return policy;
    this.lastTry = Math.min(this.lastTry, tries + 1);
    return { backoff: [left], jitter: 'none' };
  }

  private timeLeft(): number {
    return this.deadline - this.policy.clock.now();
  }

  private timeToAnswer(queueing = 0): number {
    return Math.min(this.tryLimit + queueing, this.cutOff - this.policy.clock.now());
  }

  private busyError(why: string): LockBusyError {
    this.busy = new LockBusyError(`Could not get the lock "${this.request.name}": ${why}`);
    return this.busy;
  }
}
