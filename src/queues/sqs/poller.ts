import type { Message } from '@aws-sdk/client-sqs';
import type { Worker } from '../worker.ts';
import type { QueueSettings } from './checks.ts';
import { Counts, groupsOf, receivesOf } from './counts.ts';
import { Lease } from './lease.ts';
import { receive, sendCopy, wholeSeconds } from './messages.ts';
import { type Receipts, receiptsOf } from './receipts.ts';
import { BATCH, isFifo, type SqsSource } from './source.ts';

/** Leaves most of the SDK's 50 sockets for deletes and renewals. */
const MOST_POLLS = 10;

/** Receives messages whenever a handler is free, and gives them to the worker. */
export class Poller {
  private readonly source: SqsSource;
  private readonly worker: Worker<Message>;
  private readonly visibility: number;
  private readonly signal: AbortSignal;
  private readonly receipts: Receipts;
  /** Until when to receive one message at a time. */
  private singlyUntil: number;
  private readonly counts = new Counts();
  /** Each lasts until all of its messages are settled. */
  private readonly rounds = new Set<Promise<unknown>>();
  private polls = 0;
  /** Grows while there are messages, so that an idle queue costs one poll. */
  private wantedPolls = 1;
  /** Groups in hand, and how many of those are past their last handler. */
  private held = 0;
  private settling = 0;

  constructor(
    source: SqsSource,
    worker: Worker<Message>,
    settings: QueueSettings,
    signal: AbortSignal,
  ) {
    this.source = source;
    this.worker = worker;
    this.visibility = settings.visibility;
    this.signal = signal;
    this.receipts = receiptsOf(source.client, source.queueUrl, worker.policy.clock);
    // The rest of a FIFO group is charged a receive each time that its first message fails, and a
    // redrive policy would dead-letter them for that.
    this.singlyUntil = isFifo(source.queueUrl) && settings.hasRedrivePolicy ? Infinity : -Infinity;
    this.fill();
  }

  /** Once `signal` has aborted, resolves when every message is settled or given back. */
  async finished(): Promise<void> {
    await Promise.all(this.rounds);
  }

  private get batch(): number {
    const { clock, concurrency } = this.worker.policy;
    return clock.now() < this.singlyUntil ? 1 : Math.min(BATCH, concurrency);
  }

  private fill(): void {
    const { concurrency } = this.worker.policy;
    while (
      !this.signal.aborted &&
      this.polls < this.wantedPolls &&
      this.held - this.settling + this.polls * this.batch < concurrency &&
      this.settling <= concurrency + BATCH
    ) {
      const round = this.poll().finally(() => this.rounds.delete(round));
      this.rounds.add(round);
    }
  }

  private async poll(): Promise<void> {
    const { client, queueUrl } = this.source;
    const request = {
      QueueUrl: queueUrl,
      MaxNumberOfMessages: this.batch,
      VisibilityTimeout: this.visibility,
    };
    this.polls++;
    // It rejects only because the consumer is stopping.
    const messages = await this.worker.background
      .persist('receive messages', () => receive(client, request), this.signal)
      .catch(() => []);
    this.polls--;
    const groups = groupsOf(messages, queueUrl);
    this.held += groups.length;
    this.wantedPolls = messages.length ? Math.min(this.wantedPolls + 1, MOST_POLLS) : 1;
    const handled = groups.map((group) => this.deliver(group));
    this.fill();
    await Promise.all(handled);
  }

  /** Handles a group's messages in order. Those behind one that stays go back untried. */
  private async deliver(group: Message[]): Promise<void> {
    const { background } = this.worker;
    const { clock, maxDelay } = this.worker.policy;
    const leases = group.map((each) => new Lease(each, this.visibility, this.receipts, background));
    // The next receive need not wait for the broker to answer the last move.
    let isSettling = false;
    const settle = (): void => {
      if (isSettling) return;
      isSettling = true;
      this.settling++;
      this.fill();
    };
    const moves: Promise<unknown>[] = [];
    let isBlocked = false;
    for (const [at, message] of group.entries()) {
      const lease = leases[at] as Lease;
      if (isBlocked) {
        this.counts.skip(message, true);
        // Other processes cannot know that those receives were no attempts, so keep them few.
        if (receivesOf(message) > 1) this.singlyUntil = clock.now() + maxDelay;
        moves.push(background.finish(() => lease.returnAfter(0)));
        continue;
      }
      // It may have killed a process, and must not take those before it along if it does so again.
      if (at && receivesOf(message) > 1) await Promise.all(moves);
      const onMove = at === group.length - 1 ? settle : undefined;
      isBlocked = await new Promise<boolean>((onVerdict) => {
        moves.push(this.handle(message, at > 0, lease, onVerdict, onMove));
      });
    }
    await Promise.all(moves);
    this.held--;
    if (isSettling) this.settling--;
    this.fill();
  }

  /** `onVerdict` hears whether the message stays before its delete is sent, so that deletes share requests. */
  private async handle(
    message: Message,
    isBehind: boolean,
    lease: Lease,
    onVerdict: (stays: boolean) => void,
    onMove: (() => void) | undefined,
  ): Promise<void> {
    const { worker, source } = this;
    let hasMoved = false;
    const move = (moving: Promise<void>): Promise<void> => {
      hasMoved = true;
      onMove?.();
      return moving;
    };
    await worker.handle({
      message,
      ...this.counts.of(message, isBehind, worker.maxAttempts),
      signal: this.signal,
      acknowledge() {
        onVerdict(false);
        return move(lease.remove());
      },
      roundUp: wholeSeconds,
      redeliver: (delay) => move(lease.returnAfter(delay)),
      deadLetter: (notes) =>
        move(sendCopy(source.client, source.deadLetterQueueUrl, message, notes)),
    });
    lease.end();
    onVerdict(true);
    if (!hasMoved) await worker.background.finish(() => lease.returnAfter(0));
  }
}
