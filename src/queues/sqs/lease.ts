import type { Message } from '@aws-sdk/client-sqs';
import { isPermanent } from '../../retry/errors.ts';
import { type Background, couldNot } from '../background.ts';
import type { Receipts } from './receipts.ts';

/** SQS hides a message for at most 12 hours from its receipt, in milliseconds. */
export const LONGEST_HIDING = 43_200_000;

/** Allows for the time that the receive and the change spend on their way. */
const MARGIN = 60_000;

/** Keeps a received message hidden from other consumers, until it is ended. */
export class Lease {
  private readonly message: Message;
  private readonly seconds: number;
  private readonly receipts: Receipts;
  private readonly background: Background;
  private readonly began: number;
  private cancelRenewal: (() => void) | undefined;
  private renewal: Promise<void> | undefined;

  constructor(message: Message, seconds: number, receipts: Receipts, background: Background) {
    this.message = message;
    this.seconds = seconds;
    this.receipts = receipts;
    this.background = background;
    this.began = background.clock.now();
    this.renewLater();
  }

  remove(): Promise<void> {
    this.end();
    return this.receipts.remove(this.message);
  }

  /** Gives the message back, to be received again after `delay` milliseconds. */
  async returnAfter(delay: number): Promise<void> {
    this.end();
    // A renewal that arrived after this change would overwrite it.
    await this.renewal;
    await this.hide(delay / 1000);
  }

  end(): void {
    this.cancelRenewal?.();
    this.cancelRenewal = undefined;
  }

  private hide(seconds: number): Promise<void> {
    const left = LONGEST_HIDING - MARGIN - (this.background.clock.now() - this.began);
    return this.receipts.hide(
      this.message,
      Math.max(0, Math.min(seconds, Math.floor(left / 1000))),
    );
  }

  /** At a third of the timeout, so that one renewal can fail and the next still be in time. */
  private renewLater(): void {
    const renew = (): void => {
      this.renewal = this.renew();
    };
    this.cancelRenewal = this.background.clock.schedule(renew, (this.seconds * 1000) / 3);
  }

  private async renew(): Promise<void> {
    try {
      await this.hide(this.seconds);
    } catch (error) {
      const isLost = isPermanent(error);
      if (isLost) this.end();
      this.background.report(couldNot('keep a message hidden', isLost ? error.cause : error));
    }
    if (this.cancelRenewal) this.renewLater();
  }
}
