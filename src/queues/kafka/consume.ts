import { couldNot } from '../background.ts';
import { type Close, type Consumer, startConsumer } from '../consumer.ts';
import { LONGEST_RUNG } from '../format.ts';
import { type ConsumeOptions, type Handler, queuePolicy } from '../options.ts';
import { Worker } from '../worker.ts';
import { createMember, createProducer, isKafkaJS, type KafkaMessage } from './client.ts';
import { Crashes } from './crashes.ts';
import { Reader } from './reader.ts';
import { forHandler } from './record.ts';
import { checkKafkaSource, type KafkaSource, ladderOf } from './source.ts';
import { onceTopicsAppear, prepareTopics } from './topics.ts';

/**
 * Milliseconds between looks for topics that did not exist at the start. Confluent's client
 * subscribes without them, and would take five minutes to notice that they had appeared.
 */
const TOPIC_WATCH = 2000;

/**
 * Handles the records of a Kafka topic, as one member of a group. One that fails waits in a retry
 * topic of that group, and in the end goes to `<topic>.<groupId>.dlq`. Rejects if it cannot start;
 * later it reconnects by itself.
 *
 * @example
 * const consumer = await consume({ kafka, topic: 'orders', groupId: 'shipping' }, ship);
 */
export async function consume(
  source: KafkaSource,
  handler: Handler<KafkaMessage>,
  options?: ConsumeOptions<KafkaMessage>,
): Promise<Consumer> {
  checkKafkaSource(source);
  const worker = new Worker(handler, queuePolicy(options, LONGEST_RUNG), forHandler);
  let isFirst = true;
  return startConsumer(worker, async (link) => {
    const { missing, risks } = await prepareTopics(source);
    if (isFirst) for (const risk of risks) worker.background.report(risk);
    isFirst = false;
    return subscribe(source, worker, link, missing);
  });
}

async function subscribe(
  source: KafkaSource,
  worker: Worker<KafkaMessage>,
  link: AbortController,
  missing: string[],
): Promise<Close> {
  const { kafka, groupId, consumerConfig } = source;
  const config =
    missing.length && !isKafkaJS(kafka)
      ? { metadataMaxAge: TOPIC_WATCH, ...consumerConfig }
      : consumerConfig;
  const member = createMember(kafka, groupId, config, (error) => link.abort(error));
  const producer = createProducer(kafka);
  const close = async (): Promise<void> => {
    // Leaving the group waits for the open batches, and commits what they resolved.
    const left = member.disconnect().catch(() => {});
    await worker.idle();
    await worker.background.finish(() => left);
    await worker.background.finish(() => producer.disconnect());
  };

  try {
    await producer.connect();
    await member.connect();
    const topics = [source.topic, ...ladderOf(source).keys()];
    await onceTopicsAppear(() => member.subscribe(topics), link.signal).catch((error) => {
      const cure = 'Create them, and let this user read, write and describe them';
      throw missing.length ? couldNot(`find or create ${missing.join(', ')}`, error, cure) : error;
    });
    // Confluent's client tells of no rebalance, and its batches commit no metadata.
    const crashes = isKafkaJS(kafka) ? new Crashes(source) : undefined;
    if (crashes) member.onJoin(() => crashes.rejoined());
    const reader = new Reader(source, worker, producer, link, crashes);
    // kafkajs resolves even if it could not join, which a mere rebalance can cause. `link` hears of it.
    await member.run(worker.policy.concurrency, (payload) => reader.read(payload));
    return close;
  } catch (error) {
    await close();
    throw error;
  }
}
