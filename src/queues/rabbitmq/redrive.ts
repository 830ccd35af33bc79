import type { Channel, ChannelModel, GetMessage } from 'amqplib';
import { onAbort } from '../../retry/abort.ts';
import { STEP_TIMEOUT } from '../background.ts';
import { allOf, withNotesIfTheyFit } from '../copying.ts';
import { deadLetterName } from '../format.ts';
import { type RedriveOptions, redriveSignal } from '../options.ts';
import { Publisher } from './publisher.ts';
import {
  checkRabbitMQSource,
  connectTo,
  quiet,
  type RabbitMQSource,
  replyCode,
  userOf,
} from './source.ts';

/** The most copies that await confirmation at once, and so the most that a crash can repeat. */
const WINDOW = 100;

const NOT_FOUND = 404;

/**
 * Moves what is in `<queue>.dlq` now back to the queue, to start again at attempt 1, and gives the
 * count. A dead letter is removed only once its copy is confirmed.
 */
export async function redrive(source: RabbitMQSource, options?: RedriveOptions): Promise<number> {
  checkRabbitMQSource(source);
  const signal = redriveSignal(options);
  const cut = new AbortController();
  // The moves under way may finish, but a broker that is short of memory confirms none.
  const forget =
    signal && onAbort(signal, () => setTimeout(() => cut.abort(), STEP_TIMEOUT).unref());
  try {
    return await moveDeadLetters(source, await connectTo(source, cut.signal), signal);
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    forget?.();
    cut.abort();
  }
}

async function moveDeadLetters(
  source: RabbitMQSource,
  connection: ChannelModel,
  signal: AbortSignal | undefined,
): Promise<number> {
  const deadLetters = deadLetterName(source.queue);
  let channel: Channel | undefined;
  try {
    const open = quiet(await connection.createChannel());
    channel = open;
    await open.checkQueue(source.queue);
    const dead = await open.checkQueue(deadLetters).catch((error) => {
      if (replyCode(error) === NOT_FOUND) return { messageCount: 0 };
      throw error;
    });
    const publisher = new Publisher(connection, userOf(source));
    const move = async (message: GetMessage): Promise<void> => {
      await withNotesIfTheyFit({}, (notes) =>
        publisher.copy(message, { name: source.queue }, notes),
      );
      open.ack(message);
    };

    // Whatever dies again meanwhile joins the tail, beyond this count.
    let moved = 0;
    while (moved < dead.messageCount) {
      signal?.throwIfAborted();
      const length = Math.min(WINDOW, dead.messageCount - moved);
      const taken = await Promise.all(Array.from({ length }, () => open.get(deadLetters)));
      const messages = taken.filter((message) => message !== false);
      if (!messages.length) break;
      await allOf(messages.map(move));
      moved += messages.length;
    }
    return moved;
  } finally {
    // A get goes through the queue's log behind the acknowledgements, which closing could overtake.
    await channel?.get(deadLetters).catch(() => {});
    await channel?.close().catch(() => {});
    await connection.close().catch(() => {});
  }
}
