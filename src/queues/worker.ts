import { createEvent } from '../retry/events.ts';
import type { GiveUpReason } from '../retry/options.ts';
import { check, FUNCTION } from '../retry/rules.ts';
import { Background, couldNot } from './background.ts';
import { fits, withNotesIfTheyFit } from './copying.ts';
import type { Delivery } from './delivery.ts';
import { Dispatcher } from './disposition.ts';
import { ATTEMPTS, REASON, reasonFor, WAITED } from './format.ts';
import { Lineup } from './lineup.ts';
import type { Handler, QueuePolicy } from './options.ts';
import { Throttle } from './throttle.ts';

/** Takes each delivery through its attempt and carries out the decision, whatever the broker. */
export class Worker<M> {
  readonly policy: QueuePolicy<M>;
  readonly background: Background;
  private readonly dispatcher: Dispatcher<M>;
  private readonly throttle: Throttle;
  private readonly lineup: Lineup;
  private maxAttempts: number;
  private inHand = 0;
  private readonly whenIdle: (() => void)[] = [];

  constructor(handler: Handler<M>, policy: QueuePolicy<M>) {
    check('the handler', handler, FUNCTION);
    this.policy = policy;
    this.background = new Background(policy);
    this.maxAttempts = policy.maxAttempts;
    this.dispatcher = new Dispatcher(handler, policy, this.background);
    this.throttle = new Throttle(policy);
    this.lineup = new Lineup(policy.clock);
    policy.observer?.onTraffic?.(this.throttle);
  }

  /** For a broker that would itself give up on a message after so many attempts. */
  limitAttempts(most: number): void {
    this.maxAttempts = Math.min(this.maxAttempts, most);
  }

  /** Never rejects. False means that the message is as it was, for the broker to deliver again. */
  async handle(delivery: Delivery<M>): Promise<boolean> {
    const { attempt, recounted } = delivery;
    const { maxAttempts } = this;
    this.inHand++;
    try {
      // One recount proves little: a consumer that stops hands back messages that it never began.
      if (attempt > maxAttempts && recounted > 1) {
        const error = new Error(`Delivered ${attempt - 1} times without being handled`);
        return await this.deadLetter(delivery, error, 'exhausted', attempt - 1);
      }
      return await (recounted && attempt >= maxAttempts - 1
        ? this.lineup.join(attempt, () => this.run(delivery))
        : this.run(delivery));
    } catch (error) {
      this.background.report(error as Error);
      return false;
    } finally {
      if (!--this.inHand && this.whenIdle.length)
        for (const done of this.whenIdle.splice(0)) done();
    }
  }

  /** Resolves when no delivery is in hand. */
  async idle(): Promise<void> {
    if (this.inHand) await new Promise<void>((done) => this.whenIdle.push(done));
  }

  private async run(delivery: Delivery<M>): Promise<boolean> {
    const { attempt, signal, turn = signal } = delivery;
    const admitted = this.throttle.enter(attempt, turn);
    if (admitted !== true && !(await admitted)) return false;
    const disposition = await this.dispatcher.attempt(delivery.message, attempt, this.maxAttempts);
    this.throttle.leave(attempt, disposition.health);

    switch (disposition.action) {
      case 'acknowledge':
        return this.acknowledge(delivery);
      case 'redeliver':
        return this.redeliver(delivery, disposition.error, delivery.roundUp(disposition.delay));
      case 'dead-letter':
        return this.deadLetter(delivery, disposition.error, disposition.reason);
      case 'release':
        return false;
    }
  }

  private async acknowledge(delivery: Delivery<M>): Promise<true> {
    try {
      await delivery.acknowledge();
    } catch (error) {
      const again = (): Promise<void> | void => delivery.acknowledge();
      await this.background.recover('acknowledge a message', error, again, delivery.signal);
    }
    return true;
  }

  private async redeliver(delivery: Delivery<M>, error: unknown, delay: number): Promise<true> {
    const { message, attempt, waited, signal } = delivery;
    const notes = { [ATTEMPTS]: `${attempt}`, [WAITED]: `${waited + delay}` };
    const step = (): Promise<boolean> => fits(delivery.redeliver(delay, notes));
    if (!(await this.background.persist('schedule a retry', step, signal))) {
      return this.deadLetter(delivery, error, 'permanent');
    }
    const { name, observer, onRetry } = this.policy;
    const event = { name, error, attempt, waited, held: 0, delay };
    await this.tell('onRetry', () => {
      observer?.onRetry?.(createEvent(event));
      return onRetry?.(createEvent({ ...event, message }));
    });
    return true;
  }

  private async deadLetter(
    delivery: Delivery<M>,
    error: unknown,
    reason: GiveUpReason,
    attempt = delivery.attempt,
  ): Promise<true> {
    const { message, waited, signal } = delivery;
    const notes = { [REASON]: reasonFor(error), [ATTEMPTS]: `${attempt}` };
    const step = (): Promise<void> => withNotesIfTheyFit(notes, delivery.deadLetter);
    // Held until this works, because handing it back would repeat work that may be unsafe.
    await this.background.persist('dead-letter a message', step, signal);
    await this.acknowledge(delivery);
    const { name, observer, onGiveUp } = this.policy;
    const event = { name, error, attempt, waited, held: 0, reason };
    await this.tell('onGiveUp', () => {
      observer?.onGiveUp?.(createEvent(event));
      return onGiveUp?.(createEvent({ ...event, message }));
    });
    return true;
  }

  private async tell(name: string, callback: () => unknown): Promise<void> {
    try {
      await callback();
    } catch (error) {
      this.background.report(couldNot(`call ${name}`, error));
    }
  }
}
