import { GetQueueAttributesCommand, type Message } from '@aws-sdk/client-sqs';
import { systemClock } from '../../retry/clock.ts';
import { allOf } from '../copying.ts';
import { type RedriveOptions, redriveSignal } from '../options.ts';
import { receive, sendCopy } from './messages.ts';
import { receiptsOf } from './receipts.ts';
import { BATCH, checkSqsSource, isFifo, type SqsSource, timeLimit } from './source.ts';

/** Seconds for which a dead letter is hidden while it is moved, or passed over. */
const VISIBILITY = 60;

/** The search for older dead letters ends once it has passed over this many newer ones. */
const MOST_PASSED_OVER = 1000;

/** SQS now and then answers "none" with messages waiting; and its count of them lags. */
const MOST_EMPTY_ANSWERS = 3;

/**
 * Moves what is in the dead-letter queue now back to the queue, to start again at attempt 1, and
 * gives the count. A dead letter is deleted only once its copy is accepted.
 */
export async function redrive(source: SqsSource, options?: RedriveOptions): Promise<number> {
  checkSqsSource(source);
  const signal = redriveSignal(options);
  const { client, queueUrl, deadLetterQueueUrl: QueueUrl } = source;
  const began = Date.now();
  const { Attributes } = await client.send(
    new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ['ApproximateNumberOfMessages'] }),
    timeLimit(),
  );
  const expected = Number(Attributes?.ApproximateNumberOfMessages);
  const receipts = receiptsOf(client, QueueUrl, systemClock);
  const request = { QueueUrl, MaxNumberOfMessages: BATCH, VisibilityTimeout: VISIBILITY };

  const inHand = new Set<Message>();
  let moved = 0;
  const move = async (message: Message): Promise<void> => {
    await sendCopy(client, queueUrl, message);
    await receipts.remove(message);
    inHand.delete(message);
    moved++;
  };
  try {
    let emptyAnswers = 0;
    while (inHand.size < MOST_PASSED_OVER && emptyAnswers < MOST_EMPTY_ANSWERS) {
      signal?.throwIfAborted();
      const messages = await receive(client, request);
      for (const message of messages) inHand.add(message);
      // SQS keeps no order, so only its age tells a message from one that has just died again.
      const old = messages.filter((message) => Number(message.Attributes?.SentTimestamp) <= began);
      if (!old.length && moved >= expected) break;
      emptyAnswers = messages.length ? 0 : emptyAnswers + 1;
      if (isFifo(queueUrl)) for (const message of old) await move(message);
      else await allOf(old.map(move));
    }
    return moved;
  } finally {
    await Promise.allSettled([...inHand].map((message) => receipts.hide(message, 0)));
  }
}
