import type { Cancellation } from './cancellation.ts';
import { type Clock, scheduleTimeout } from './clock.ts';
import { TimeoutError } from './errors.ts';
import type { Permit } from './limiter.ts';
import type { AttemptContext } from './options.ts';
import { nextInSequence } from './order.ts';
import { type Policy, signalsOf } from './policy.ts';
import { enclosingScope, OWNER, type OwnedSignal, openScopes, owners, Scope } from './scope.ts';
import type { Write } from './write.ts';

type SignalSource = { readonly signal: AbortSignal };

const LAZY_SIGNAL: ProxyHandler<Record<PropertyKey, unknown>> = {
  get: (fields, name) =>
    name === 'signal' ? (fields.signal as SignalSource).signal : fields[name],
};

/**
 * `fields`, with a `signal` that is made when it is first read, since one costs as much as thirty
 * calls. A getter would not do: spreading drops an inherited one, and an own one is slow to add.
 */
export function withLazySignal<T extends { signal: SignalSource }>(
  fields: T,
): Omit<T, 'signal'> & SignalSource {
  return new Proxy(fields, LAZY_SIGNAL) as never;
}

/** A call's `Cancellation`, or how to get it from a call that is yet to be made. */
type Canceller = Cancellation | (() => Cancellation | undefined) | undefined;

/** One try of a call: its scope, its permit and its time limit. */
export class Attempt extends Scope {
  /** From 1. */
  declare readonly number: number;
  /** Its place in the order of events. */
  declare readonly began: number;
  declare permit: Permit | undefined;
  /** Its call's permit under `concurrency`. */
  declare place?: Permit;
  /** The record of its call's write, for the adapter to keep up to date. */
  declare write?: Write;
  declare controller?: AbortController | undefined;
  /** Ends the wait for the operation, unless the adapter has to see how it ends. */
  declare private abandon?: ((error: unknown) => void) | undefined;
  declare private operation?: Promise<unknown> | undefined;
  declare private canceller?: Canceller;
  declare private timer?: { left(): number; cancel(): void };
  /** Operations that have been abandoned and still run. The scope binds them until they settle. */
  declare private stragglers?: number;

  constructor(number: number, parent: Scope | undefined, permit: Permit | undefined) {
    super(parent);
    this.number = number;
    this.began = nextInSequence();
    this.permit = permit;
  }

  /** What a user's operation is given. */
  get context(): AttemptContext {
    return withLazySignal({ attempt: this.number, signal: this });
  }

  get cancellation(): Cancellation | undefined {
    return typeof this.canceller === 'function' ? this.canceller() : this.canceller;
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      (this.controller.signal as OwnedSignal)[OWNER] = this;
      if (this.abort) this.controller.abort(this.abort.reason);
      this.cancellation?.listen();
    }
    return this.controller.signal;
  }

  /** `signal`, unless nothing could abort it. */
  get signalIfAbortable(): AbortSignal | undefined {
    return this.isLimited ? this.signal : undefined;
  }

  /** Whether running its operation again could apply one of the writes inside it a second time. */
  get leftWriteInDoubt(): boolean {
    const { writes } = this;
    if (!writes) return false;
    const { unknown, undecided, applied, pending } = writes;
    // An abort has ended the writes that were not yet sent. Without one they may still go out.
    return !!(unknown || undecided || (this.timedOut && applied) || (!this.abort && pending));
  }

  override timeLeft(): number {
    const left = this.cancellation?.ownTimeLeft() ?? Infinity;
    return Math.min(left, this.timer?.left() ?? left);
  }

  override listen(listener: () => void): () => void {
    this.cancellation?.listen();
    return super.listen(listener);
  }

  limit(canceller: Canceller): void {
    this.isLimited = true;
    this.canceller = canceller;
  }

  startTimer(timeout: number, clock: Clock): void {
    const deadline = clock.now() + timeout;
    const expire = (): void =>
      this.timeOut(new TimeoutError(`The attempt timed out after ${timeout} ms`));
    this.timer = {
      left: () => deadline - clock.now(),
      cancel: scheduleTimeout(clock, expire, timeout),
    };
  }

  /** Gives the function that races its operation against its timeout, which may strike at any time. */
  race(): <T>(operation: Promise<T>) => Promise<T> {
    let settle: (value: unknown) => void;
    const outcome = new Promise((resolve, reject) => {
      settle = resolve;
      this.abandon = reject;
    });
    return (operation) => {
      this.operation = operation;
      // Async stack traces follow this chain only if `resolve` is passed as it is.
      operation.then(settle, this.abandon);
      return outcome as typeof operation;
    };
  }

  /** Aborts its signal and the calls inside it. */
  cancel(reason: unknown): void {
    if (this.abort) return;
    this.abort = { reason };
    this.controller?.abort(reason);
    this.notify();
  }

  timeOut(error: TimeoutError): void {
    this.timedOut = true;
    owners.set(error, this);
    this.cancel(error);
    this.abandon?.(error);
  }

  /** Keeps the scope open for work that the attempt no longer waits for. */
  keepOpenUntil(work: PromiseLike<unknown>): void {
    this.stragglers = (this.stragglers ?? 0) + 1;
    const settled = (): void => {
      if (!--(this.stragglers as number)) this.close();
    };
    work.then(settled, settled);
  }

  /** The attempt is over: from here on nothing times it out or aborts its signal. */
  end(): void {
    if (this.isLimited) this.lift();
    if (!this.stragglers) this.close();
  }

  private lift(): void {
    this.timer?.cancel();
    if (this.timedOut && this.operation) this.keepOpenUntil(this.operation);
    this.canceller = undefined;
    if (this.abandon) this.operation = this.abandon = undefined;
  }
}

/** For work that outlasts a call made now: its signals, and those of the attempts around it. */
export function signalsAround(policy: Policy): AbortSignal[] {
  const inherited = openScopes(enclosingScope(policy.signal)).map(
    (scope) => (scope as Partial<Attempt>).signalIfAbortable,
  );
  return [...signalsOf(policy), ...inherited.filter((signal) => !!signal)];
}
