import type { ChannelModel } from 'amqplib';
import { delayBefore } from '../../backoff/delay.ts';
import { succeedsWithin } from '../../retry/within.ts';
import { couldNot, follow } from '../background.ts';
import { messageOf, retryName, rungFor } from '../format.ts';
import type { QueuePolicy } from '../options.ts';
import { NO_CREDIT } from './keep-alive.ts';
import { connectTo, quiet, type RabbitMQSource, replyCode } from './source.ts';
import {
  ACCESS_REFUSED,
  deadLetterQueue,
  declare,
  delayQueue,
  NOT_FOUND,
  onSpareChannel,
} from './topology.ts';

/** A broker that is short of memory answers no publish, and just then needs its consumers. */
const LONGEST_ANSWER = 3000;

/** Rejects, naming the cure, if the consumer could start but would later stand still or skip messages. */
export async function checkSetup<M>(
  source: RabbitMQSource,
  policy: QueuePolicy<M>,
  signal: AbortSignal,
): Promise<void> {
  const { queue } = source;
  // It has a connection of its own, because such a broker also stops reading one that has published.
  const cut = follow(signal);
  try {
    const connection = await connectTo(source, cut.signal);
    try {
      await checkWorkQueue(connection, queue);
      const firstWait = policy.maxAttempts > 1 ? [delayBefore(policy, 1, 1, 0)] : [];
      const delays = firstWait.map((wait) => delayQueue(queue, rungFor(wait)));
      for (const target of [deadLetterQueue(queue), ...delays]) {
        await declare(connection, target).catch((error) => {
          const cure = 'This user needs configure and read on it, and write on amq.default';
          throw couldNot(`declare ${target.name}`, error, isRefusal(error) ? cure : undefined);
        });
      }
      await checkPublishing(connection, queue, policy);
    } finally {
      await succeedsWithin(connection.close(), LONGEST_ANSWER, policy.clock, cut.signal);
    }
  } finally {
    cut.abort();
  }
}

function isRefusal(error: unknown): boolean {
  return replyCode(error) === ACCESS_REFUSED;
}

/** AMQP cannot ask for a queue's type, but each type refuses this subscription in its own words. */
async function checkWorkQueue(connection: ChannelModel, queue: string): Promise<void> {
  const options = { arguments: { ...NO_CREDIT, 'x-stream-offset': 'next' } };
  try {
    await onSpareChannel(connection, (channel) => channel.consume(queue, () => {}, options));
  } catch (error) {
    const what = `consume from ${queue}`;
    if (isRefusal(error)) throw couldNot(what, error, 'This user needs read on it');
    if (replyCode(error) === NOT_FOUND) throw couldNot(what, error, 'Declare it first');
    if (/prefetch count is not set/.test(messageOf(error))) {
      const problem = 'it is a stream, which gives no message again and skips its backlog';
      throw couldNot(what, problem, 'Use a quorum or a classic queue');
    }
  }
}

/** Publishes to a queue that never exists, so the broker checks the right and drops the message. */
async function checkPublishing<M>(
  connection: ChannelModel,
  queue: string,
  { clock }: QueuePolicy<M>,
): Promise<void> {
  const channel = quiet(await connection.createConfirmChannel());
  let refusal: unknown;
  channel.on('error', (error) => {
    refusal = error;
  });
  channel.sendToQueue(retryName(queue, 0), Buffer.alloc(0));
  await succeedsWithin(channel.waitForConfirms(), LONGEST_ANSWER, clock);
  if (refusal) {
    const cure = 'This user needs write on amq.default, the default exchange';
    throw couldNot('publish retries and dead letters', refusal, cure);
  }
}
