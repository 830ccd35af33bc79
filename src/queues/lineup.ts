import type { Clock } from '../retry/clock.ts';

/** Long enough for a batch to arrive, and for an acknowledgement to leave the process. */
const GAP = 20;

/** After this the next one starts anyway, so that a handler that hangs holds up no other. */
const LONGEST_TURN = 10_000;

/**
 * Keeps a message that crashes the process from taking its neighbours with it to the dead-letter
 * queue. The broker counts a crash against every message in hand, so on their last two attempts
 * those that arrive together run one by one: forwards once, and backwards once. Each innocent
 * message is ahead of the culprit in one of the two.
 */
export class Lineup {
  private readonly clock: Clock;
  private gathering: (() => Promise<void>)[] | undefined;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  join<T>(attempt: number, run: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const group = this.gathering ?? this.gather();
      group[attempt % 2 ? 'push' : 'unshift'](() => run().then(resolve, reject));
    });
  }

  private gather(): (() => Promise<void>)[] {
    const group: (() => Promise<void>)[] = [];
    const next = async (): Promise<void> => {
      if (this.gathering === group) this.gathering = undefined;
      await new Promise<void>((done) => {
        const cancel = this.clock.schedule(done, LONGEST_TURN);
        group.shift()?.().finally(cancel).then(done);
      });
      if (group.length) this.clock.schedule(next, GAP);
    };
    this.clock.schedule(next, GAP);
    this.gathering = group;
    return group;
  }
}
