import { onAbort } from './abort.ts';
import { type Clock, scheduleTimeout } from './clock.ts';
import { type Policy, signalsOf } from './policy.ts';
import type { Scope } from './scope.ts';

/**
 * Watches all that can end one call early: its signals, its `totalTimeout` and the scopes around it.
 * It only reports. What follows is up to the call.
 */
export class Cancellation {
  /** Set once a signal, or an attempt around the call, has aborted. */
  abort: { reason: unknown } | undefined;
  /** Set once a deadline has passed: the call's own, or that of a scope around it. */
  expiry: 'own' | 'inherited' | undefined;
  readonly signals: readonly AbortSignal[];
  /** Those of the scopes around the call that can end it. */
  readonly scopes: readonly Scope[];
  readonly #clock: Clock;
  readonly #owner: { interrupt(): void };
  #deadline = Infinity;
  #cancelTimer: (() => void) | undefined;
  #unsubscribes: (() => void)[] | undefined;

  constructor(
    policy: Partial<Policy>,
    scopes: readonly Scope[],
    clock: Clock,
    owner: { interrupt(): void },
  ) {
    this.signals = signalsOf(policy);
    this.scopes = scopes;
    this.#clock = clock;
    this.#owner = owner;
    this.update();
    if (!policy.job) this.startDeadline(policy.totalTimeout);
  }

  startDeadline(totalTimeout: number | undefined): void {
    if (!totalTimeout) return;
    const expire = (): void => {
      this.expiry ??= 'own';
      this.#owner.interrupt();
    };
    this.#deadline = this.#clock.now() + totalTimeout;
    this.#cancelTimer = scheduleTimeout(this.#clock, expire, totalTimeout);
  }

  /** Milliseconds until `totalTimeout` runs out. */
  ownTimeLeft(): number {
    return this.#cancelTimer ? this.#deadline - this.#clock.now() : Infinity;
  }

  /** Milliseconds until the nearest deadline, and the scope that sets it unless the call does. */
  nearestDeadline(isWrite: boolean): { left: number; scope?: Scope } {
    let nearest: { left: number; scope?: Scope } = { left: this.ownTimeLeft() };
    for (const scope of this.scopes) {
      const left = scope.isOpen ? scope.timeLeft(isWrite) : Infinity;
      if (left < nearest.left) nearest = { left, scope };
    }
    return nearest;
  }

  /** Why a scope around the call allows it no more retries. */
  stopReason(isWrite: boolean): 'timeout' | 'stopped' | undefined {
    return (
      this.scopes.map((scope) => scope.isOpen && scope.stopReason?.(isWrite)).find(Boolean) ||
      undefined
    );
  }

  /** Catches up with the signals and the scopes. */
  update(): void {
    for (const signal of this.signals) if (signal.aborted) this.abort ??= { reason: signal.reason };
    for (const scope of this.scopes) {
      if (!scope.isOpen) continue;
      this.abort ??= scope.abort;
      if (scope.hasExpired?.()) this.expiry ??= 'inherited';
    }
  }

  /** Interrupts the call from now on. Put off until it matters, because listening is slow. */
  listen(): void {
    if (this.#unsubscribes) return;
    const onChange = (): void => {
      this.update();
      this.#owner.interrupt();
    };
    this.#unsubscribes = [
      ...this.signals.map((signal) => onAbort(signal, onChange)),
      ...this.scopes.map((scope) => scope.listen(onChange)),
    ];
    if (this.signals.some((signal) => signal.aborted)) onChange();
  }

  close(): void {
    this.#cancelTimer?.();
    if (this.#unsubscribes) for (const unsubscribe of this.#unsubscribes) unsubscribe();
  }
}
