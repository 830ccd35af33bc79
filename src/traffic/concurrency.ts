import type { Holder, Permit, PermitRequest, Refusal, Wait } from '../retry/limiter.ts';
import { endOfTurn } from '../retry/order.ts';
import { Semaphore } from './semaphore.ts';

/**
 * The places of `concurrency`. If every call that has one is waiting for calls inside it, none would
 * ever end, so some of those start without a place.
 */
export class Concurrency extends Semaphore {
  /** For each attempt that has calls waiting inside it, how to start each of them. */
  private readonly blocked = new Map<Holder, Set<() => void>>();
  /** Calls that are running without a place. */
  private extra = 0;
  private isCheckDue = false;

  private readonly extraPermit: Permit = {
    release: () => {
      this.extra--;
      this.checkSoon();
    },
  };

  override acquire(request?: PermitRequest): Permit | Refusal | Wait<Permit> {
    const answer = super.acquire();
    if (typeof answer !== 'function') return answer;
    const holders = request?.around?.filter(
      ({ place }) => place === this || place === this.extraPermit,
    );
    return holders?.length ? this.waitInside(holders, answer) : answer;
  }

  private waitInside(holders: Holder[], wait: Wait<Permit>): Wait<Permit> {
    const { blocked } = this;
    return (done) => {
      const cancel = wait((permit) => {
        leave();
        done(permit);
      });
      const leave = (): void => {
        cancel();
        for (const holder of holders) {
          const starts = blocked.get(holder);
          if (starts?.delete(start) && !starts.size) blocked.delete(holder);
        }
      };
      const start = (): void => {
        leave();
        this.extra++;
        done(this.extraPermit);
      };
      for (const holder of holders)
        blocked.set(holder, (blocked.get(holder) ?? new Set()).add(start));
      this.checkSoon();
      return leave;
    };
  }

  /** Not at once, because an attempt may be about to end without waiting for the call that it made. */
  private checkSoon(): void {
    if (this.isCheckDue || this.blocked.size < this.taken + this.extra) return;
    this.isCheckDue = true;
    void endOfTurn().then(() => {
      this.isCheckDue = false;
      this.endDeadlock();
    });
  }

  private endDeadlock(): void {
    const { blocked } = this;
    for (const holder of blocked.keys()) if (!holder.isOpen) blocked.delete(holder);
    if (blocked.size < this.taken + this.extra) return;
    for (const [start] of [...blocked.values()].slice(-this.capacity)) start?.();
  }
}
