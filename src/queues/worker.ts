import { createEvent } from '../retry/events.ts';
import type { GiveUpReason } from '../retry/options.ts';
import { check, FUNCTION } from '../retry/rules.ts';
import { Background, couldNot } from './background.ts';
import { Caller } from './caller.ts';
import { deepCopy, fits, withNotesIfTheyFit } from './copying.ts';
import type { Delivery } from './delivery.ts';
import { Dispatcher } from './disposition.ts';
import { ATTEMPTS, type Notes, REASON, reasonFor, WAITED } from './format.ts';
import { Intake } from './intake.ts';
import { Lineup } from './lineup.ts';
import type { Handler, QueuePolicy } from './options.ts';

/** The shortest wait that every broker keeps, in milliseconds. */
const SHORTEST_WAIT = 1000;

/** Takes each delivery through its attempt and carries out the decision, whatever the broker. */
export class Worker<M> {
  readonly policy: QueuePolicy<M>;
  readonly background: Background;
  readonly caller: Caller = new Caller();
  maxAttempts: number;
  private readonly dispatcher: Dispatcher<M>;
  private readonly intake: Intake;
  private readonly lineup: Lineup;
  private inHand = 0;
  private readonly whenIdle: (() => void)[] = [];

  constructor(handler: Handler<M>, policy: QueuePolicy<M>, copy: (message: M) => M = deepCopy) {
    check('the handler', handler, FUNCTION);
    this.policy = policy;
    this.background = new Background(policy);
    this.maxAttempts = policy.maxAttempts;
    const { call } = this.caller;
    const onCopy: Handler<M> = (message, context) => call(handler, copy(message), context);
    this.dispatcher = new Dispatcher(onCopy, policy, this.background);
    this.intake = new Intake(policy as QueuePolicy<never>);
    this.lineup = new Lineup(policy.clock);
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
      this.letGo();
    }
  }

  /**
   * Has a message delivered again after `delay`, with no attempt made, or handles it now if its copy
   * would not fit. `notes` replace those that would keep its counts as they are. Never rejects.
   */
  async postpone(delivery: Delivery<M>, delay: number, notes?: Notes): Promise<boolean> {
    const { attempt, waited, signal } = delivery;
    const counts = { [ATTEMPTS]: `${attempt - 1}`, [WAITED]: `${waited}`, ...notes };
    const step = (): Promise<boolean> => fits(delivery.redeliver(delay, counts));
    this.inHand++;
    try {
      if (await this.background.persist('put a message back', step, signal)) return true;
      const { holdUntil: _, ...unlimited } = delivery;
      return await this.handle(unlimited);
    } catch (error) {
      this.background.report(error as Error);
      return false;
    } finally {
      this.letGo();
    }
  }

  /** Resolves when no delivery is in hand. */
  async idle(): Promise<void> {
    if (this.inHand) await new Promise<void>((done) => this.whenIdle.push(done));
  }

  private letGo(): void {
    if (!--this.inHand && this.whenIdle.length) for (const done of this.whenIdle.splice(0)) done();
  }

  private async run(delivery: Delivery<M>, reruns = 0, delay = 0): Promise<boolean> {
    const { message, attempt, deadline } = delivery;
    const entering = this.intake.enter(delivery, delay);
    const pass = entering instanceof Promise ? await entering : entering;
    if (!pass) {
      // Merely letting go of it, even to stop, would be counted as an attempt.
      const wasHeld = entering instanceof Promise && delivery.holdUntil !== undefined;
      return wasHeld && this.postpone(delivery, SHORTEST_WAIT);
    }
    if (delivery.beforeRun) await delivery.beforeRun();
    const attempting = this.dispatcher.attempt(message, attempt, this.maxAttempts, deadline);
    pass.permit.started?.();
    const disposition = await attempting;
    const { action, sample } = disposition;
    const isExcused = this.intake.leave(pass, attempt, reruns, sample);
    const mayRetry =
      !this.policy.countsEveryRun &&
      (action !== 'dead-letter' || disposition.reason === 'exhausted');
    const hasTime =
      deadline === undefined || this.policy.clock.now() + (sample.after ?? 0) < deadline;
    if (isExcused && mayRetry && hasTime) return this.run(delivery, reruns + 1, sample.after);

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
      await this.caller.call(callback, undefined, undefined);
    } catch (error) {
      this.background.report(couldNot(`call ${name}`, error));
    }
  }
}
