import { onAbort } from './abort.ts';
import { type Clock, scheduleTimeout, systemClock } from './clock.ts';
import { CLOCK, SIGNAL } from './policy.ts';
import { assignOptions, check, FUNCTION, isAtLeast, type Rules } from './rules.ts';
import { enableScopes, enclosingScope, runIn, Scope } from './scope.ts';

/** Options of `withScope`. */
export interface ScopeOptions {
  /**
   * Every call inside ends within this many milliseconds, as at its own `totalTimeout`. With 0 or
   * less the time has already run out. Once a write has been sent, it only acts as `signal` does.
   * @default none
   */
  timeout?: number | undefined;
  /**
   * Stops retries and the waits for them, but never a first attempt or a running one. Once a write
   * has been sent, it no longer stops the retries of other writes.
   * @default none
   */
  signal?: AbortSignal | undefined;
  /**
   * The source of time.
   * @default `performance.now` and `setTimeout`
   */
  clock?: Clock | undefined;
}

export const SCOPE_RULES: Rules = {
  timeout: [(value) => isAtLeast(value, -Infinity), 'milliseconds'],
  signal: SIGNAL,
  clock: CLOCK,
};

/**
 * Runs `fn`, and gives all the dasi calls that it makes, however deep, one deadline and one signal.
 *
 * @example
 * await withScope({ timeout: 2000, signal }, () => handle(request));
 */
export async function withScope<T>(options: ScopeOptions, fn: () => T): Promise<Awaited<T>> {
  const checked = assignOptions<ScopeOptions>({}, options, SCOPE_RULES);
  check('the function to run', fn, FUNCTION);
  const scope = new RequestScope(checked, enclosingScope());
  enableScopes();
  try {
    return await runIn(scope, () => fn(), undefined);
  } finally {
    scope.close();
  }
}

/** The limits of one request or task. It sets no timer and no listener until a call needs them. */
export class RequestScope extends Scope {
  declare private readonly signal: AbortSignal | undefined;
  declare private readonly clock: Clock;
  declare private deadline: number;
  declare private cancelTimer: (() => void) | undefined;
  declare private stopListening: (() => void) | undefined;

  constructor(options: ScopeOptions, parent: Scope | undefined) {
    const { timeout = Infinity, signal, clock = systemClock } = options;
    super(parent);
    this.isLimited = timeout < Infinity || !!signal;
    this.signal = signal;
    this.clock = clock;
    this.deadline = timeout < Infinity ? clock.now() + timeout : timeout;
  }

  protected get stopSignal(): AbortSignal | undefined {
    return this.signal;
  }

  /** What follows a write must be able to finish, or a charge could be left without its order. */
  private get hasSentWrite(): boolean {
    return !!this.writes && this.writes.unknown + this.writes.applied > 0;
  }

  override timeLeft(isWrite: boolean): number {
    if (this.deadline === Infinity || (isWrite && this.hasSentWrite)) return Infinity;
    return this.deadline - this.clock.now();
  }

  override hasExpired(): boolean {
    return this.timeLeft(true) <= 0;
  }

  override stopReason(isWrite: boolean): 'timeout' | 'stopped' | undefined {
    if (isWrite && this.hasSentWrite) return undefined;
    if (this.timeLeft(isWrite) <= 0) return 'timeout';
    return this.stopSignal?.aborted ? 'stopped' : undefined;
  }

  /** A write that turns out not to have been applied brings the limits back. */
  override writesChanged(): void {
    if (this.listeners?.size && this.stopReason(true)) queueMicrotask(() => this.notify());
  }

  override listen(listener: () => void): () => void {
    if (!this.listeners) {
      const left = this.timeLeft(false);
      const expire = (): void => {
        // A timer can fire a little ahead of the clock.
        this.deadline = -Infinity;
        this.notify();
      };
      if (left > 0 && left < Infinity) this.cancelTimer = scheduleTimeout(this.clock, expire, left);
      const signal = this.stopSignal;
      this.stopListening = signal && onAbort(signal, () => this.notify());
    }
    return super.listen(listener);
  }

  override close(): void {
    this.stopWatching();
    super.close();
  }

  /** Drops the timer and the listener. */
  protected stopWatching(): void {
    if (!this.listeners) return;
    this.cancelTimer?.();
    this.stopListening?.();
    this.listeners = undefined;
  }
}
