import type { Message } from '@aws-sdk/client-sqs';
import { readCount } from '../format.ts';
import type { Worker } from '../worker.ts';
import { Lease } from './lease.ts';
import { receive, sendCopy } from './messages.ts';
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
  private readonly batch: number;
  /** Each lasts until all of its messages are settled. */
  private readonly rounds = new Set<Promise<unknown>>();
  private polls = 0;
  /** Grows while there are messages, so that an idle queue costs one poll. */
  private wantedPolls = 1;
  /** Messages in hand, and how many of those are past their handler. */
  private held = 0;
  private settling = 0;

  constructor(source: SqsSource, worker: Worker<Message>, visibility: number, signal: AbortSignal) {
    this.source = source;
    this.worker = worker;
    this.visibility = visibility;
    this.signal = signal;
    this.receipts = receiptsOf(source.client, source.queueUrl, worker.policy.clock);
    // A FIFO batch can hold several messages of a group, and each would be charged a receive every
    // time that the first one failed.
    this.batch = isFifo(source.queueUrl) ? 1 : Math.min(BATCH, worker.policy.concurrency);
    this.fill();
  }

  /** Once `signal` has aborted, resolves when every message is settled or given back. */
  async finished(): Promise<void> {
    await Promise.all(this.rounds);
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
    this.held += messages.length;
    this.wantedPolls = messages.length ? Math.min(this.wantedPolls + 1, MOST_POLLS) : 1;
    const handled = messages.map((message) => this.deliver(message));
    this.fill();
    await Promise.all(handled);
  }

  private async deliver(message: Message): Promise<void> {
    const { worker, source } = this;
    const lease = new Lease(message, this.visibility, this.receipts, worker.background);
    const { ApproximateReceiveCount, ApproximateFirstReceiveTimestamp } = message.Attributes ?? {};
    const attempt = readCount(ApproximateReceiveCount) || 1;
    const firstReceived = (attempt > 1 && readCount(ApproximateFirstReceiveTimestamp)) || Infinity;

    // The next receive need not wait for the broker to answer this move.
    let isSettling = false;
    const settle = (move: Promise<void>): Promise<void> => {
      if (!isSettling) {
        isSettling = true;
        this.settling++;
        this.fill();
      }
      return move;
    };
    const isSettled = await worker.handle({
      message: { ...message, MessageAttributes: copyOf(message.MessageAttributes) },
      attempt,
      recounted: attempt - 1,
      waited: Math.max(0, Date.now() - firstReceived),
      signal: this.signal,
      acknowledge: () => settle(lease.remove()),
      roundUp: (delay) => Math.ceil(delay / 1000) * 1000,
      redeliver: (delay) => settle(lease.returnAfter(delay)),
      deadLetter: (notes) =>
        settle(sendCopy(source.client, source.deadLetterQueueUrl, message, notes)),
    });
    lease.end();
    if (!isSettled && !isSettling) await worker.background.finish(() => lease.returnAfter(0));
    this.held--;
    if (isSettling) this.settling--;
    this.fill();
  }
}

function copyOf<T extends object>(value: T | undefined): T | undefined {
  return value && { ...value };
}
