import type { Channel, ChannelModel } from 'amqplib';
import { deadLetterName, retryName } from '../format.ts';
import { quiet, replyCode } from './source.ts';

export const ACCESS_REFUSED = 403;
export const NOT_FOUND = 404;
const DECLARED_DIFFERENTLY = 406;

/** A queue that dasi publishes to. */
export interface Target {
  readonly name: string;
  /** What it is declared with. The work queue has none: it is the user's to declare. */
  readonly arguments?: Record<string, unknown>;
  /** Refusals to declare it after which the queue is used as it is, if it exists. */
  readonly tolerated?: readonly unknown[];
}

/** Messages expire only at the head of a queue, so each wait has a queue of its own. */
export function delayQueue(queue: string, rung: number): Target {
  return {
    name: retryName(queue, rung),
    arguments: {
      'x-queue-type': 'quorum',
      'x-message-ttl': rung,
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': queue,
      'x-dead-letter-strategy': 'at-least-once',
      // Without this the broker quietly falls back to at-most-once.
      'x-overflow': 'reject-publish',
    },
    tolerated: [ACCESS_REFUSED],
  };
}

export function deadLetterQueue(queue: string): Target {
  return {
    name: deadLetterName(queue),
    // By default RabbitMQ 4 deletes a message that has been looked at and put back 20 times.
    arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 2 ** 31 - 1 },
    tolerated: [ACCESS_REFUSED, DECLARED_DIFFERENTLY],
  };
}

export async function declare(connection: ChannelModel, target: Target): Promise<void> {
  if (!target.arguments) return;
  const options = { durable: true, arguments: target.arguments };
  try {
    await onSpareChannel(connection, (channel) => channel.assertQueue(target.name, options));
  } catch (error) {
    if (!target.tolerated?.includes(replyCode(error))) throw error;
    await onSpareChannel(connection, (channel) => channel.checkQueue(target.name)).catch(() => {
      throw error;
    });
  }
}

/** A refusal closes the channel that it happens on. */
export async function onSpareChannel<T>(
  connection: ChannelModel,
  use: (channel: Channel) => Promise<T>,
): Promise<T> {
  const channel = quiet(await connection.createChannel());
  const result = await use(channel);
  await channel.close();
  return result;
}
