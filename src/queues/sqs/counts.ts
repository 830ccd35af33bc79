import type { Message } from '@aws-sdk/client-sqs';
import type { Delivery } from '../delivery.ts';
import { readCount } from '../format.ts';
import { isFifo } from './source.ts';

/** The most messages whose unused receives are remembered. */
const MOST_REMEMBERED = 10_000;

/** A message whose count began too high to show a crash loop is taken for one at each multiple of this. */
const CRASH_LOOP = 32;

/** The messages of a batch that must run one after another: a FIFO group's, or each by itself. */
export function groupsOf(messages: Message[], queueUrl: string): Message[][] {
  if (!isFifo(queueUrl)) return messages.map((message) => [message]);
  const groups = new Map<unknown, Message[]>();
  for (const message of messages) {
    const id = message.Attributes?.MessageGroupId;
    groups.set(id, [...(groups.get(id) ?? []), message]);
  }
  return [...groups.values()];
}

export function receivesOf(message: Message): number {
  return readCount(message.Attributes?.ApproximateReceiveCount) || 1;
}

/** Reads attempts from SQS's count of receives, which also has those in which no handler ran. */
export class Counts {
  /** By message id, the receives that this process knows to have been no attempt. */
  private readonly unused = new Map<unknown, number>();

  /** `isBehind` another of its FIFO group, in which case it cannot have been tried yet. */
  of(
    message: Message,
    isBehind: boolean,
    maxAttempts: number,
  ): Pick<Delivery<Message>, 'attempt' | 'recounted' | 'waited'> {
    const { ApproximateFirstReceiveTimestamp, DeadLetterQueueSourceArn } = message.Attributes ?? {};
    const receives = receivesOf(message);
    if (isBehind) this.remember(message, receives - 1);
    const attempt = Math.max(receives - (this.unused.get(message.MessageId) ?? 0), 1);
    const firstReceived = (attempt > 1 && readCount(ApproximateFirstReceiveTimestamp)) || Infinity;
    // A crash loop climbs to just past the limit. A count beyond that was brought from another queue.
    const hasClimbed = !DeadLetterQueueSourceArn && attempt <= Math.max(maxAttempts + 1, 3);
    return {
      attempt,
      recounted: hasClimbed || attempt % CRASH_LOOP === 0 ? attempt - 1 : 0,
      waited: Math.max(0, Date.now() - firstReceived),
    };
  }

  /** The message goes back with this receive unused. */
  skip(message: Message, isBehind: boolean): void {
    const before = this.unused.get(message.MessageId) ?? 0;
    this.remember(message, isBehind ? receivesOf(message) : before + 1);
  }

  private remember({ MessageId }: Message, unused: number): void {
    if (!unused) return;
    this.unused.delete(MessageId);
    this.unused.set(MessageId, unused);
    if (this.unused.size > MOST_REMEMBERED) this.unused.delete(this.unused.keys().next().value);
  }
}
