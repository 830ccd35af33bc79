import type { Quota } from '../../classify/diagnosis.ts';
import { PATIENCE } from './constants.ts';

/** Keeps to the quota that a server's headers state. Attempts are numbered as they are sent. */
export class Allowance {
  readAt = -Infinity;
  /** The number of the last attempt that may be sent before `resetAt`. */
  private last = Infinity;
  private resetAt = -Infinity;
  private renewedAt = -Infinity;
  /** What a reset gives. */
  private limit = 1;
  /** The number of the newest attempt whose answer has been read. */
  private newest = 0;

  get isKnown(): boolean {
    return this.last < Infinity;
  }

  /** When more is available, if the first `sent` attempts have used up the quota. */
  spentUntil(sent: number): number {
    return sent < this.last ? -Infinity : this.resetAt;
  }

  /** When the attempt after number `sent` may go. */
  readyAt(now: number, sent: number, inFlight: number): number {
    if (sent < this.last) return 0;
    if (now < this.resetAt) return this.resetAt;
    // What the reset gave is used up too, and only an answer can say when the next one is.
    const silentAt = this.renewedAt + PATIENCE;
    const isRenewed = this.renewedAt >= this.resetAt;
    if (isRenewed && inFlight && now < silentAt) return silentAt;
    this.last = isRenewed ? Infinity : sent + this.limit;
    this.renewedAt = now;
    return 0;
  }

  read(now: number, attempt: number, { remaining, reset, limit }: Quota): void {
    this.limit = Math.max(limit ?? Math.max(this.limit, remaining + 1), 1);
    const last = attempt + Math.floor(remaining);
    // Answers come out of order. An older one is believed only where it is stricter.
    if (attempt < this.newest && !(now < this.resetAt && last < this.last)) return;
    this.newest = Math.max(this.newest, attempt);
    this.readAt = now;
    this.last = last;
    this.resetAt = now + reset;
    this.renewedAt = -Infinity;
  }
}
