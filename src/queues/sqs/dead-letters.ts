import type { Message } from '@aws-sdk/client-sqs';
import { readHeader } from '../../classify/hints.ts';
import { systemClock } from '../../retry/clock.ts';
import { allOf } from '../copying.ts';
import { type DeadLetter, deadLetter, type RedriveOptions, Selection } from '../dead-letters.ts';
import { ATTEMPTS, omit, REASON } from '../format.ts';
import { attributesOf } from './checks.ts';
import { receive, sendCopy } from './messages.ts';
import { receiptsOf } from './receipts.ts';
import { BATCH, checkSqsSource, isFifo, type SqsSource } from './source.ts';

/** Dead letters are hidden for a minute, and for as long as it takes to read them all at this rate. */
const LEAST_VISIBILITY = 60;
const READ_EACH_SECOND = 100;

/** SQS lets about 120,000 messages be hidden at once. */
const MOST_HIDDEN = 110_000;

/** The search for older dead letters ends once it has passed over this many newer ones. */
const MOST_NEWER = 1000;

/** SQS now and then answers "none" with messages waiting; and its count of them lags. */
const MOST_EMPTY_ANSWERS = 3;

/** Milliseconds by which the local clock, which is the finer, may differ from SQS's and be believed. */
const LONGEST_SKEW = 5000;

/** Messages that are made visible again at once. */
const RELEASES = 100;

/** Dead letters that have been picked, and the means to remove one. */
interface Batch {
  messages: Message[];
  remove(message: Message): Promise<void>;
}

/**
 * Reads what is in the dead-letter queue now, and removes nothing. What has been read is hidden
 * from others until the loop ends.
 *
 * @example
 * for await (const { message, reason } of deadLetters(source, { limit: 20 })) console.log(reason);
 */
export async function* deadLetters(
  source: SqsSource,
  options?: RedriveOptions<Message>,
): AsyncGenerator<DeadLetter<Message>, void, undefined> {
  for await (const { messages } of select(source, options, true)) {
    for (const message of messages) {
      options?.signal?.throwIfAborted();
      yield letterOf(message);
    }
  }
}

/**
 * Moves what is in the dead-letter queue now back to the queue, to start again at attempt 1, and
 * gives the count. A dead letter is deleted only once its copy is accepted.
 */
export async function redrive(
  source: SqsSource,
  options?: RedriveOptions<Message>,
): Promise<number> {
  let moved = 0;
  for await (const { messages, remove } of select(source, options, !!options?.filter)) {
    const move = async (message: Message): Promise<void> => {
      await sendCopy(source.client, source.queueUrl, message);
      await remove(message);
      moved++;
    };
    if (isFifo(source.queueUrl)) for (const message of messages) await move(message);
    else await allOf(messages.map(move));
  }
  return moved;
}

function letterOf(message: Message): DeadLetter<Message> {
  const { MessageAttributes: stored } = message;
  return deadLetter(
    { ...message, MessageAttributes: stored && omit(stored) },
    stored?.[REASON]?.StringValue,
    stored?.[ATTEMPTS]?.StringValue,
  );
}

/** SQS has no way to look but to receive, so what is not removed stays hidden until the end. */
async function* select(
  source: SqsSource,
  options: RedriveOptions<Message> | undefined,
  leavesSome: boolean,
): AsyncGenerator<Batch> {
  checkSqsSource(source);
  const selection = new Selection(options);
  const { client, deadLetterQueueUrl: QueueUrl } = source;
  let began = Date.now();
  const attributes = await attributesOf(client, QueueUrl, (response) => {
    // Messages are stamped by SQS's clock. This is the end of the second that it names.
    const theirs = Date.parse(readHeader(Object(response).headers ?? {}, 'date')) + 1000;
    if (Math.abs(theirs - began) > LONGEST_SKEW) began = theirs;
  });
  if (leavesSome && attributes.RedrivePolicy) {
    throw new Error(
      `dasi: ${QueueUrl} has a redrive policy of its own, so looking at its messages would move them on. Remove the policy, or redrive with no filter`,
    );
  }
  const expected = Number(attributes.ApproximateNumberOfMessages);
  const reading = Math.ceil(Math.min(expected, MOST_HIDDEN) / READ_EACH_SECOND);
  const receipts = receiptsOf(client, QueueUrl, systemClock);
  /** Receipts by message id. */
  const hidden = new Map<unknown, string | undefined>();
  const remove = async (message: Message): Promise<void> => {
    await receipts.remove(message);
    hidden.delete(message.MessageId);
  };

  let read = 0;
  try {
    let newer = 0;
    let emptyAnswers = 0;
    while (selection.left && newer < MOST_NEWER && emptyAnswers < MOST_EMPTY_ANSWERS) {
      selection.signal?.throwIfAborted();
      if (hidden.size >= MOST_HIDDEN) return warnOfUnread(QueueUrl, read, 'SQS can hide no more');
      const received = await receive(client, {
        QueueUrl,
        MaxNumberOfMessages: Math.min(BATCH, selection.filter ? BATCH : selection.left),
        VisibilityTimeout: LEAST_VISIBILITY + reading,
      });
      const unseen = received.filter(({ MessageId }) => !hidden.has(MessageId));
      for (const { MessageId, ReceiptHandle } of received) hidden.set(MessageId, ReceiptHandle);
      // SQS keeps no order, so only its age tells a message from one that has just died again.
      const old = unseen.filter((message) => Number(message.Attributes?.SentTimestamp) <= began);
      if (!old.length && read >= expected) return;
      read += old.length;
      newer += unseen.length - old.length;
      emptyAnswers = received.length ? 0 : emptyAnswers + 1;
      const messages = [];
      for (const message of old)
        if (await selection.takes(letterOf(message))) messages.push(message);
      yield { messages, remove };
    }
    if (selection.left && leavesSome && isFifo(QueueUrl) && read < expected) {
      warnOfUnread(QueueUrl, read, 'a FIFO queue shows nothing behind a message that stays');
    }
  } finally {
    const handles = [...hidden.values()];
    for (let at = 0; at < handles.length; at += RELEASES) {
      const some = handles.slice(at, at + RELEASES);
      await Promise.allSettled(some.map((ReceiptHandle) => receipts.hide({ ReceiptHandle }, 0)));
    }
  }
}

function warnOfUnread(queueUrl: string, read: number, why: string): void {
  process.emitWarning(`dasi: only ${read} dead letters of ${queueUrl} could be read: ${why}`);
}
