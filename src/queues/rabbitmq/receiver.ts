import type { Channel, ConsumeMessage } from 'amqplib';
import type { Delivery } from '../delivery.ts';
import { ATTEMPTS, DUE, deadLetterName, readCount, rungFor, timeUntil, WAITED } from '../format.ts';
import type { Worker } from '../worker.ts';
import { asPublished } from './message.ts';
import type { Publisher } from './publisher.ts';
import { deadLetterQueue, delayQueue } from './topology.ts';

/** Deliveries in a row that were never settled, on a queue that does not count them itself. */
const UNSETTLED = 'dasi-unsettled';

/** Well within the 30 minutes for which RabbitMQ lets a message go unacknowledged. */
const LONGEST_HOLD = 600_000;

/** Milliseconds by which a retry may be early without that meaning anything: clocks differ. */
const SKEW = 500;

/** Gives the function that takes each of a channel's messages to the worker. */
export function receiver(
  queue: string,
  channel: Channel,
  publisher: Publisher,
  worker: Worker<ConsumeMessage>,
  signal: AbortSignal,
): (message: ConsumeMessage) => void {
  let hasWarned = false;

  return (message) => {
    const { headers } = message.properties;
    const { redelivered } = message.fields;
    // On a first delivery, the header can only have been copied from some other queue.
    const counted = redelivered ? readCount(headers?.['x-delivery-count']) : 0;
    const unsettled = readCount(headers?.[UNSETTLED]) ?? 0;
    // A delivery is bound to this channel: on any other its tag would mean another message.
    const delivery: Delivery<ConsumeMessage> = {
      message: asPublished(message),
      attempt: (readCount(headers?.[ATTEMPTS]) ?? 0) + (counted ?? 0) + 1,
      recounted: unsettled + (counted ?? 0),
      waited: readCount(headers?.[WAITED]) ?? 0,
      signal,
      holdUntil: worker.policy.clock.now() + LONGEST_HOLD,
      acknowledge: () => channel.ack(message),
      roundUp: rungFor,
      async redeliver(delay, notes) {
        const target = delayQueue(queue, rungFor(delay));
        await publisher.copy(message, target, { ...notes, [DUE]: `${Date.now() + delay}` });
        channel.ack(message);
      },
      deadLetter: (notes) => publisher.copy(message, deadLetterQueue(queue), notes),
    };

    const left = headers?.[DUE] ? timeUntil(headers[DUE], Date.now()) : 0;
    if (left > SKEW) {
      if (!hasWarned) worker.background.report(cameEarly(queue, left));
      hasWarned = true;
      worker.postpone(delivery, left);
    } else if (counted === undefined) {
      // A classic queue says only that it has been here before, perhaps to kill the process. The
      // count has to be stored before the handler gets another chance to.
      const counts = { [ATTEMPTS]: `${delivery.attempt}`, [UNSETTLED]: `${unsettled + 1}` };
      worker.postpone(delivery, 0, counts);
    } else {
      worker.handle(delivery);
    }
  };
}

function cameEarly(queue: string, left: number): Error {
  return new Error(
    `dasi: a retry came back to ${queue} ${left} ms early, and will wait again. Unless the workers' clocks differ, ` +
      `a policy with message-ttl matches ${queue}.retry.*, and if it matches ${deadLetterName(queue)} it is ` +
      "deleting dead letters. Leave those queues out of the policy's pattern",
  );
}
