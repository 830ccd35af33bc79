import { delayBefore } from '../backoff/delay.ts';
import type { Schedule } from '../backoff/schedule.ts';
import type { Attempt } from '../retry/attempt.ts';
import type { Call } from '../retry/call.ts';
import { TimeoutError } from '../retry/errors.ts';
import { execute } from '../retry/loop.ts';
import { Traffic } from '../traffic/traffic.ts';
import { LockBusyError } from './errors.ts';
import { Lease } from './lease.ts';
import { completeSchedule, type LockPolicy } from './options.ts';
import type { Claim, LockRequest, LockStore } from './store.ts';
import { Turnstile } from './turnstile.ts';
import { within } from './within.ts';

/** How long after `wait` the last try may take to answer, so that "busy" is never a guess. */
const GRACE = 1000;

/** The traffic of one set of locks. It tells an acquisition that there will be no more tries. */
export class LockTraffic extends Traffic {
  override release(call: Call): void {
    super.release(call);
    if (!call.reason) return;
    // `fallback` and `onGiveUp` come next. Like the work, they are no part of the wait.
    call.cutoff?.cancelDeadline?.();
    (call.policy as LockPolicy).onDefeat?.();
  }
}

/** One call's tries at a lock. */
export class Acquisition<Extra> {
  private readonly request: LockRequest;
  private readonly policy: LockPolicy;
  private readonly lines: Map<string, Turnstile>;
  private readonly connections: Turnstile | undefined;
  private readonly claim: (attempt: number) => Claim<Extra>;
  private readonly tryLimit: number;
  private readonly began: number;
  /** When `wait` runs out. */
  private readonly deadline: number;
  /** When even a try in progress is cut off. */
  private readonly cutOff: number;
  /** This process's line for the lock, while the call is at the head of it. */
  private turn: Turnstile | undefined;
  private tries = 0;
  private busy: LockBusyError | undefined;

  constructor(
    name: string,
    options: LockPolicy,
    store: LockStore<Extra>,
    lines: Map<string, Turnstile>,
  ) {
    const { clock, totalTimeout } = options;
    const ttl = Math.ceil(options.ttl);
    const wait = options.wait ?? totalTimeout ?? 3 * ttl;
    this.tryLimit = options.attemptTimeout ?? ttl;
    const total = Math.min(totalTimeout ?? Infinity, wait ? wait + GRACE : this.tryLimit);
    this.began = clock.now();
    this.deadline = this.began + Math.min(wait, total);
    this.cutOff = this.began + total;
    this.policy = { ...options };
    this.policy.totalTimeout = total;
    this.policy.attemptTimeout = undefined;
    this.policy.classify = (error) => error === this.busy || store.classify(error);
    this.policy.contention = (error) => (error === this.busy ? this.scheduleIfBusy() : undefined);
    this.policy.onDefeat = () => this.passTurn();
    completeSchedule(this.policy);
    this.request = { name, ttl, clock };
    this.lines = lines;
    this.connections = store.connections;
    this.claim = store.open(this.request);
  }

  /** Gives the lease, or what `fallback` returned. */
  run(traffic: LockTraffic): Promise<unknown> {
    return execute((attempt) => this.tryOnce(attempt), this.policy, traffic);
  }

  /** Lets this process's next caller try for the lock. */
  passTurn(): void {
    this.turn?.leave();
    if (this.turn?.isEmpty) this.lines.delete(this.request.name);
    this.turn = undefined;
  }

  private async tryOnce(attempt: Attempt): Promise<Lease<Extra>> {
    const { connections } = this;
    // Each step below has its own limit, and cleans up after itself.
    attempt.mustSettle = true;
    this.tries = attempt.attempt;
    try {
      // The line only spares the store. A call whose turn never came still gets one try.
      if (!this.turn) {
        const line = this.line();
        if (line.tryEnter() || (await line.enter(this.timeLeft(), this.policy))) this.turn = line;
      }
      if (connections && !connections.tryEnter()) await this.queueFor(connections);
      return await this.take();
    } catch (error) {
      if (this.timeLeft() <= 0) this.endAfter(this.tries);
      throw error;
    }
  }

  private line(): Turnstile {
    const line = this.lines.get(this.request.name) ?? new Turnstile(1);
    this.lines.set(this.request.name, line);
    return line;
  }

  private async queueFor(connections: Turnstile): Promise<void> {
    const { policy } = this;
    if (await connections.enter(this.timeLeft(), policy)) return;
    // With no lock held, what takes up the connections is tries, so the store may be down.
    if (!connections.holders && (await connections.enter(this.timeToAnswer(), policy))) return;
    this.endAfter(this.tries);
    if (!connections.holders) throw new TimeoutError('No connection came free to try the lock on');
    throw this.busyError('every connection that locks may use holds another lock');
  }

  private async take(): Promise<Lease<Extra>> {
    const { policy, request, connections } = this;
    let claim: Claim<Extra> | undefined;
    try {
      policy.signal?.throwIfAborted();
      claim = this.claim(this.tries);
      const sentAt = policy.clock.now();
      const token = await within(claim.take(), this.timeToAnswer(), policy);
      if (token !== undefined) return new Lease(request, claim, token, sentAt, connections);
    } catch (error) {
      claim?.abandon();
      connections?.leave();
      throw error;
    }
    connections?.leave();
    throw this.busyError('it is held by someone else');
  }

  /** The caller's schedule, except that the last wait ends with `wait`, neither before nor after. */
  private scheduleIfBusy(): Schedule {
    const { policy, tries } = this;
    const left = Math.max(this.timeLeft(), 0);
    const longestSoFar = policy.clock.now() - this.began;
    if (delayBefore(policy, tries, 1, longestSoFar) < left) return policy;
    this.endAfter(tries + 1);
    return { backoff: [left], jitter: 'none' };
  }

  private endAfter(tries: number): void {
    this.policy.maxAttempts = Math.min(this.policy.maxAttempts ?? Infinity, tries);
  }

  private timeLeft(): number {
    return this.deadline - this.policy.clock.now();
  }

  private timeToAnswer(): number {
    return Math.min(this.tryLimit, this.cutOff - this.policy.clock.now());
  }

  private busyError(why: string): LockBusyError {
    this.busy = new LockBusyError(`Could not get the lock "${this.request.name}": ${why}`);
    return this.busy;
  }
}
