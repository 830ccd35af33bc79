import type { ConsumeMessage } from 'amqplib';
import { onAbort } from '../../retry/abort.ts';
import { couldNot } from '../background.ts';
import { type Close, type Consumer, startConsumer } from '../consumer.ts';
import { LONGEST_RUNG } from '../format.ts';
import { type ConsumeOptions, type Handler, queuePolicy } from '../options.ts';
import { Worker } from '../worker.ts';
import { checkSetup } from './checks.ts';
import { KeepAlive } from './keep-alive.ts';
import { forHandler } from './message.ts';
import { Publisher } from './publisher.ts';
import { receiver } from './receiver.ts';
import { checkRabbitMQSource, connectTo, type RabbitMQSource, userOf } from './source.ts';
import { deadLetterQueue, declare } from './topology.ts';

/**
 * A quorum queue holds back a burst of acknowledgements until it has stored the first few, and
 * forgets them if the channel closes meanwhile. Nothing tells a cancelled consumer when it is done.
 */
const ACKNOWLEDGEMENT_GRACE = 250;

/**
 * Handles the messages of a RabbitMQ queue. One that fails waits in a delay queue and comes back,
 * and in the end goes to `<queue>.dlq`. Rejects if it cannot start; later it reconnects by itself.
 *
 * @example
 * const consumer = await consume({ url, queue: 'orders' }, ({ content }) => ship(content));
 */
export async function consume(
  source: RabbitMQSource,
  handler: Handler<ConsumeMessage>,
  options?: ConsumeOptions<ConsumeMessage>,
): Promise<Consumer> {
  checkRabbitMQSource(source);
  const worker = new Worker(handler, queuePolicy(options, LONGEST_RUNG), forHandler);
  let isChecked = false;
  return startConsumer(worker, async (link) => {
    if (!isChecked) await checkSetup(source, worker.policy, link.signal);
    isChecked = true;
    return subscribe(source, worker, link);
  });
}

async function subscribe(
  source: RabbitMQSource,
  worker: Worker<ConsumeMessage>,
  link: AbortController,
): Promise<Close> {
  const { queue } = source;
  const { background } = worker;
  const cut = new AbortController();
  let isBroken = false;
  // Until messages are in hand, a stop need not wait for a broker that may never answer.
  const forgetStop = onAbort(link.signal, () => {
    if (!isBroken) cut.abort();
  });
  const connection = await connectTo(source, cut.signal);
  const breakWith = (error: unknown): void => {
    isBroken = true;
    link.abort(error ?? new Error('The connection was closed'));
  };
  const disconnect = async (): Promise<void> => {
    await background.finish(() => connection.close());
    cut.abort();
  };
  connection.on('error', breakWith).on('close', breakWith);
  connection.on('blocked', (reason) => background.report(couldNot('publish', reason)));

  try {
    const channel = await connection.createChannel();
    channel.on('error', breakWith);
    await channel.checkQueue(queue);
    await declare(connection, deadLetterQueue(queue));
    await channel.prefetch(worker.policy.concurrency);
    const keepAlive = new KeepAlive(connection, background.clock, link.signal);
    // Not awaited: a delay queue that is unwell must not keep the work queue from being read.
    keepAlive.addExisting(queue, worker.policy.maxDelay);
    forgetStop();
    const publisher = new Publisher(connection, userOf(source), (name) => keepAlive.add(name));
    const receive = receiver(queue, channel, publisher, worker, link.signal);
    const { consumerTag } = await channel.consume(queue, (message) => {
      if (message) receive(message);
      else breakWith(new Error(`The broker cancelled the consumer of ${queue}`));
    });

    return async () => {
      if (!isBroken) {
        await background.finish(() => channel.cancel(consumerTag));
        await worker.idle();
        await new Promise<void>((done) => background.clock.schedule(done, ACKNOWLEDGEMENT_GRACE));
        // Closing the connection alone would overtake the last acknowledgements.
        await background.finish(() => channel.close());
      }
      await disconnect();
    };
  } catch (error) {
    await disconnect();
    throw error;
  }
}
