import type { Clock } from '../retry/clock.ts';
import type {
  Account,
  Admission,
  CallState,
  Limiter,
  Permit,
  PermitRequest,
  Refusal,
  Sample,
  Wait,
} from '../retry/limiter.ts';
import { CircuitOpenError, NotSentError, QueueFullError } from './errors.ts';
import type { Entry, Queue } from './queue.ts';

/** What an admission needs of the traffic that it is part of. */
export interface Limiters extends Account {
  /** A call holds one of these permits from before its first attempt until after its last. */
  readonly calls: Limiter | undefined;
  /** Each attempt needs one of these. */
  readonly attempts: Limiter;
  readonly clock: Clock;
  readonly counts: Record<'retries' | 'gaveUp' | 'inFlight', number>;
  readonly totals: Record<'refusals' | 'hedges' | 'held', number>;
  /** The calls that have had to wait, and so may need waking. */
  readonly watched: Queue<CallState>;
  readonly isStopped: boolean;
  readonly isBreakerOpen: boolean;
  hedge<T>(call: CallState, first: Promise<T>): Promise<T>;
  callEnded(): void;
}

/** Gets and holds the permits of one call. */
export class CallAdmission implements Admission, PermitRequest {
  held: number;
  memo: unknown;
  private heldBeforeFirst: number;
  /** Milliseconds that its retries have waited for `rateLimit`, which use up no patience. */
  private limited: number;
  /** When the wait in progress began. */
  private heldSince: number | undefined;
  private readonly limiters: Limiters;
  private readonly call: CallState;
  /** A call made after `stopRetrying` still gets its one attempt. */
  private readonly cameAfterStop: boolean;
  private watching: Entry<CallState> | undefined;
  private refused: Admission['refusal'];
  /** Its permit from `calls`, and one from `attempts` that is yet to be used. */
  place: Permit | undefined;
  private permit: Permit | undefined;

  constructor(limiters: Limiters, call: CallState) {
    this.limiters = limiters;
    this.call = call;
    this.held = this.heldBeforeFirst = this.limited = 0;
    this.cameAfterStop = limiters.isStopped;
  }

  get attempts(): number {
    return this.call.attempts;
  }

  get health(): PermitRequest['health'] {
    return this.call.health;
  }

  get waited(): number {
    return this.call.waited - this.limited;
  }

  get policy(): PermitRequest['policy'] {
    return this.call.policy;
  }

  get around(): PermitRequest['around'] {
    return this.call.around;
  }

  get timeHeld(): number {
    return this.heldBeforeFirst + this.held + this.limited;
  }

  get latestFailure(): unknown {
    return this.policy.account?.failure ?? this.limiters.failure;
  }

  get refusal(): Admission['refusal'] {
    const { limiters } = this;
    this.refused ??= this.policy.job?.refusal(this.attempts);
    if (limiters.isStopped && (this.attempts || !this.cameAfterStop)) this.refused ??= 'stopped';
    // A permit in hand may be the very probe for which the breaker is refusing others.
    if (!this.permit && limiters.isBreakerOpen) this.refused ??= 'circuit-open';
    return this.refused;
  }

  acquire(): Permit | Wait<void> | undefined {
    const { calls, attempts, counts } = this.limiters;
    while (!this.permit && !this.refused) {
      const answer = (calls && !this.place ? calls : attempts).acquire(this);
      if (typeof answer === 'function') return (done) => this.hold(answer, done);
      this.accept(answer);
    }
    const { permit } = this;
    this.permit = undefined;
    if (permit) counts.inFlight++;
    if (permit && this.attempts) counts.retries++;
    return permit;
  }

  release(permit: Permit, sample: Sample): unknown {
    const { limiters } = this;
    const { account = limiters } = this.policy;
    limiters.counts.inFlight--;
    if (sample.health === 'throttled') limiters.totals.refusals++;
    if (sample.health === 'well') limiters.failure = account.failure = undefined;
    else if (sample.health === 'throttled') account.failure = this.call.error;
    else if (sample.health !== 'unknown') limiters.failure = account.failure = this.call.error;
    return permit.release(sample);
  }

  hedge<T>(first: Promise<T>): Promise<T> {
    return this.limiters.hedge(this.call, first);
  }

  watch(): void {
    this.watching ??= this.limiters.watched.push(this.call);
  }

  leave(): void {
    const { permit, place } = this;
    this.permit = this.place = undefined;
    permit?.release();
    place?.release();
  }

  gaveUp(reason: string): Error | undefined {
    const { error: cause } = this.call;
    const last = cause === undefined ? undefined : { cause };
    this.limiters.counts.gaveUp++;
    if (reason === 'circuit-open') return new CircuitOpenError('The circuit breaker is open', last);
    if (reason === 'queue-full')
      return new QueueFullError('Too many calls are already waiting to run', last);
    if (this.attempts || reason === 'timeout') return undefined;
    return new NotSentError(`The call gave up before its first attempt: ${reason}`, last);
  }

  close(): void {
    const { limiters } = this;
    if (this.watching) limiters.watched.remove(this.watching);
    limiters.callEnded();
  }

  private accept(answer: Permit | Refusal): void {
    if (typeof answer === 'string') this.refused = answer;
    else if (this.limiters.calls && !this.place) this.place = answer;
    else this.permit = answer;
  }

  /** Begins `wait`, and counts the time that it takes. */
  private hold(wait: Wait<Permit | Refusal>, done: () => void): () => void {
    this.heldSince = this.limiters.clock.now();
    const cancel = wait((answer) => {
      this.accept(answer);
      this.endHold();
      done();
    });
    return () => {
      if (this.heldSince === undefined) return;
      cancel();
      this.endHold();
    };
  }

  private endHold(): void {
    const time = this.limiters.clock.now() - (this.heldSince as number);
    const limited = (this.attempts && this.permit?.queued) || 0;
    this.heldSince = undefined;
    this.limiters.totals.held += time;
    this.limited += limited;
    if (this.attempts) this.held += time - limited;
    else this.heldBeforeFirst += time;
  }
}
