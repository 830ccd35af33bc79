import { setTimeout as sleep } from 'node:timers/promises';
import type { Channel, ChannelModel, Message } from 'amqplib';
import { onAbort } from '../../retry/abort.ts';
import { systemClock } from '../../retry/clock.ts';
import { succeedsWithin } from '../../retry/within.ts';
import { STEP_TIMEOUT } from '../background.ts';
import { allOf, withNotesIfTheyFit } from '../copying.ts';
import { type DeadLetter, deadLetter, type RedriveOptions, Selection } from '../dead-letters.ts';
import { ATTEMPTS, deadLetterName, REASON } from '../format.ts';
import { asPublished } from './message.ts';
import { Publisher } from './publisher.ts';
import {
  checkRabbitMQSource,
  connectTo,
  quiet,
  type RabbitMQSource,
  replyCode,
  userOf,
} from './source.ts';
import { NOT_FOUND, onSpareChannel } from './topology.ts';

/** The most dead letters in memory at once, and so the most moves that a crash can repeat. */
const WINDOW = 100;

/** An acknowledgement costs the broker time for each unacknowledged message on its channel. */
const EACH_CHANNEL = 5000;

/** Milliseconds for which a window is waited for. Another reader may have taken some of it. */
const WINDOW_WAIT = 5000;

/** How often, and how many milliseconds apart, to look whether those that stay are back. */
const RETURN_LOOKS = 100;
const RETURN_GAP = 20;

/** Dead letters that have been picked, and the means to move one. */
interface Batch {
  messages: Message[];
  move(message: Message): Promise<void>;
}

/**
 * Reads what is in `<queue>.dlq` now, oldest first, and removes nothing. What has been read is
 * hidden from others until the loop ends.
 *
 * @example
 * for await (const { message, reason } of deadLetters(source, { limit: 20 })) console.log(reason);
 */
export async function* deadLetters(
  source: RabbitMQSource,
  options?: RedriveOptions<Message>,
): AsyncGenerator<DeadLetter<Message>, void, undefined> {
  for await (const { messages } of select(source, options)) {
    for (const message of messages) {
      options?.signal?.throwIfAborted();
      yield letterOf(message);
    }
  }
}

/**
 * Moves what is in `<queue>.dlq` now back to the queue, to start again at attempt 1, and gives the
 * count. A dead letter is removed only once its copy is confirmed.
 */
export async function redrive(
  source: RabbitMQSource,
  options?: RedriveOptions<Message>,
): Promise<number> {
  let moved = 0;
  for await (const { messages, move } of select(source, options)) {
    await allOf(messages.map(move)).catch((error) => {
      throw options?.signal?.aborted ? options.signal.reason : error;
    });
    moved += messages.length;
  }
  return moved;
}

function letterOf(message: Message): DeadLetter<Message> {
  const { headers } = message.properties;
  return deadLetter(asPublished(message), headers?.[REASON], headers?.[ATTEMPTS]);
}

async function* select(
  source: RabbitMQSource,
  options: RedriveOptions<Message> | undefined,
): AsyncGenerator<Batch> {
  checkRabbitMQSource(source);
  const selection = new Selection(options);
  const { signal } = selection;
  const cut = new AbortController();
  // The moves under way may finish, but a broker that is short of memory confirms none.
  const forget =
    signal && onAbort(signal, () => setTimeout(() => cut.abort(), STEP_TIMEOUT).unref());
  let connection: ChannelModel | undefined;
  try {
    connection = await connectTo(source, cut.signal);
    yield* selectOn(connection, source, selection);
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    await connection?.close().catch(() => {});
    forget?.();
    cut.abort();
  }
}

/** What is not moved stays unacknowledged, so that it is met once, and goes back with its channel. */
async function* selectOn(
  connection: ChannelModel,
  source: RabbitMQSource,
  selection: Selection<Message>,
): AsyncGenerator<Batch> {
  const name = deadLetterName(source.queue);
  let channel = quiet(await connection.createChannel());
  const channels = [channel];
  await channel.checkQueue(source.queue);
  // Whatever dies again meanwhile joins the tail, beyond this count.
  const total = await countOf(channel, name).catch((error) => {
    if (replyCode(error) === NOT_FOUND) return 0;
    throw error;
  });
  if (!total) return;

  const publisher = new Publisher(connection, userOf(source));
  let moved = 0;
  const move = async (message: Message): Promise<void> => {
    await withNotesIfTheyFit({}, (notes) => publisher.copy(message, { name: source.queue }, notes));
    channel.ack(message);
    moved++;
  };
  try {
    for (let read = 0; read < total && selection.left; ) {
      selection.signal?.throwIfAborted();
      if (read >= channels.length * EACH_CHANNEL) {
        channel = quiet(await connection.createChannel());
        channels.push(channel);
      }
      const length = Math.min(WINDOW, total - read, selection.filter ? WINDOW : selection.left);
      const taken = await take(channel, name, length);
      const messages = [];
      for (const message of taken) {
        if (await selection.takes(letterOf(message))) messages.push(message);
      }
      read = taken.length < length ? total : read + length;
      yield { messages, move };
    }
  } finally {
    for (const each of channels) {
      // A get goes through the queue's log behind the acknowledgements, which closing could overtake.
      if (moved) await each.get(name).catch(() => {});
      await each.close().catch(() => {});
    }
    await onSpareChannel(connection, (spare) => untilBack(spare, name, total - moved)).catch(
      () => {},
    );
  }
}

/** Takes up to `count` messages. A subscription is far quicker than gets, which each wait for the disk. */
async function take(channel: Channel, name: string, count: number): Promise<Message[]> {
  const messages: Message[] = [];
  let onFull: (() => void) | undefined;
  const full = new Promise<void>((resolve) => {
    onFull = resolve;
  });
  await channel.prefetch(count);
  const { consumerTag } = await channel.consume(name, (message) => {
    if (!message || messages.push(message) === count) onFull?.();
  });
  await succeedsWithin(full, WINDOW_WAIT, systemClock);
  await channel.cancel(consumerTag);
  while (messages.length < count) {
    const message = await channel.get(name);
    if (!message) break;
    messages.push(message);
  }
  return messages;
}

async function countOf(channel: Channel, name: string): Promise<number> {
  return (await channel.checkQueue(name)).messageCount;
}

/** A quorum queue takes messages back after the channel has closed, and a redrive may be next. */
async function untilBack(channel: Channel, name: string, count: number): Promise<void> {
  for (let looks = 0; looks < RETURN_LOOKS && (await countOf(channel, name)) < count; looks++) {
    await sleep(RETURN_GAP);
  }
}
