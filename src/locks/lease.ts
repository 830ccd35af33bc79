import { withLazySignal } from '../retry/attempt.ts';
import { TimeoutError } from '../retry/errors.ts';
import { execute } from '../retry/loop.ts';
import { within } from '../retry/within.ts';
import { LockLostError } from './errors.ts';
import type { Slots } from './slots.ts';
import type { Claim, LockRequest } from './store.ts';

/** What the work is given while it holds a lock. */
export interface LockContext {
  /** Aborts when the lease is lost, with a `LockLostError`, or when the caller aborts. */
  readonly signal: AbortSignal;
  /**
   * A safe integer, higher than that of every earlier holder of this lock. Send it with each
   * write, and have the receiver refuse one lower than the highest that it has seen.
   */
  readonly fencingToken: number;
}

/** The share of `ttl` that a holder counts on, in case the store's clock runs faster than its own. */
const TRUSTED = 0.99;
/** The share of `ttl` after which to renew. The rest is time to try again in. */
const RENEW_AFTER = 1 / 3;

/** A lock that has been won: renews it, notices its loss and gives it back. */
export class Lease<Extra> {
  readonly context: LockContext & Extra;
  lost: LockLostError | undefined;
  onLost: (() => void) | undefined;
  private readonly workStop = new AbortController();
  private readonly request: LockRequest;
  private readonly claim: Claim<Extra>;
  private readonly connections: Slots | undefined;
  private validUntil = 0;
  private ended = false;
  /** Cancels the renewal that is due or under way. */
  private stopRenewing: (() => void) | undefined;

  /** `sentAt` is when the winning try began: the store cannot have started counting sooner. */
  constructor(
    request: LockRequest,
    claim: Claim<Extra>,
    fencingToken: number,
    sentAt: number,
    connections: Slots | undefined,
  ) {
    if (request.clock.now() >= sentAt + TRUSTED * request.ttl) {
      throw new TimeoutError('The lease had run out by the time that the store answered');
    }
    this.request = request;
    this.claim = claim;
    this.connections = connections;
    if (connections) connections.holders++;
    const extra = claim.hold((cause) => this.lose({ cause }));
    this.context = withLazySignal({
      ...extra,
      fencingToken,
      signal: this.workStop,
    }) as LockContext & Extra;
    this.extendFrom(sentAt);
  }

  get undoesWork(): boolean {
    return !!this.claim.undoesWork;
  }

  abortWork(reason: unknown): void {
    this.workStop.abort(reason);
  }

  /** Gives the lock back, waiting at most `limit` for the store. Afterwards `lost` is final. */
  async release(limit: number): Promise<void> {
    if (!this.end()) return;
    const { claim, request } = this;
    const endedInTime = this.timeLeft() > 0;
    let wasOurs: boolean | undefined;
    try {
      wasOurs = await within(claim.release(), limit, request.clock);
    } catch {
      claim.abandon();
    }
    this.leaveConnection();
    // A release that reached the store after the lease's end says nothing about the work's time.
    const wasTaken = wasOurs === false && this.timeLeft() > 0;
    if (wasTaken || !(endedInTime || wasOurs)) this.announceLoss();
  }

  private extendFrom(sentAt: number): void {
    const { ttl, clock } = this.request;
    this.validUntil = sentAt + TRUSTED * ttl;
    const delay = Math.max(RENEW_AFTER * ttl - (clock.now() - sentAt), 0);
    this.stopRenewing = clock.schedule(() => this.renew(), delay);
  }

  private async renew(): Promise<void> {
    const { ttl, clock } = this.request;
    const totalTimeout = this.timeLeft();
    if (totalTimeout <= 0) return this.lose();
    const stop = new AbortController();
    this.stopRenewing = () => stop.abort();
    let sentAt = 0;
    const ask = (): Promise<boolean> => {
      sentAt = clock.now();
      return within(this.claim.renew(), this.timeLeft(), clock, stop.signal);
    };
    const schedule = { baseDelay: ttl / 100, maxDelay: ttl / 10, totalTimeout };
    const policy = { ...schedule, clock, signal: stop.signal };
    try {
      if (!(await execute({ attempt: ask, isBackground: true }, policy))) this.lose();
      else if (!this.ended) this.extendFrom(sentAt);
    } catch (cause) {
      this.lose({ cause });
    }
  }

  private lose(why?: ErrorOptions): void {
    if (!this.end()) return;
    this.claim.abandon();
    this.leaveConnection();
    this.announceLoss(why);
  }

  /** False if it had already ended. */
  private end(): boolean {
    if (this.ended) return false;
    this.ended = true;
    this.stopRenewing?.();
    return true;
  }

  private announceLoss(why?: ErrorOptions): void {
    this.lost = new LockLostError(`Lost the lock "${this.request.name}"`, why);
    this.abortWork(this.lost);
    this.onLost?.();
  }

  private leaveConnection(): void {
    if (!this.connections) return;
    this.connections.holders--;
    this.connections.release();
  }

  private timeLeft(): number {
    return this.validUntil - this.request.clock.now();
  }
}
