import { createRequire } from 'node:module';
import kafkajs, { type Admin, type KafkaMessage as Fetched, type Message } from 'kafkajs';
import {
  consume,
  deadLetters,
  type KafkaClient,
  type KafkaMessage,
  redrive,
} from '../../../src/kafka.ts';
import { waitFor } from '../../support/process.ts';
import { chunks, collect, type Sent, seen, sent, type TestQueue } from './broker.ts';

/** The folder of a built @confluentinc/kafka-javascript, to give dasi in place of kafkajs. */
export const CONFLUENT = process.env.CONFLUENT_CLIENT;

/** The mock takes a whole session timeout over every rebalance. */
export const CONSUMER_CONFIG = { sessionTimeout: 6000, heartbeatInterval: 1000 };

export function clientUnderTest(broker: string): KafkaClient {
  const config = { brokers: [broker], logLevel: 0 };
  if (!CONFLUENT) return new kafkajs.Kafka({ ...config, connectionTimeout: 10_000 });
  return new (createRequire(import.meta.url)(CONFLUENT).KafkaJS.Kafka)({ kafkaJS: config });
}

function view({ value, key, headers }: Fetched | KafkaMessage) {
  return seen(value ?? '', key?.toString(), headers);
}

function record(message: Sent | string): Message {
  const { body, key, headers } = sent(message);
  return { value: body, key, headers };
}

export function kafkaQueue(broker: string, name: string, groupId = `${name}-group`) {
  const kafka = new kafkajs.Kafka({ brokers: [broker], logLevel: 0, connectionTimeout: 10_000 });
  const source = {
    kafka: clientUnderTest(broker),
    topic: name,
    groupId,
    consumerConfig: CONSUMER_CONFIG,
  };
  const prefix = `${name}.${groupId}`;

  async function asAdmin<T>(use: (admin: Admin) => Promise<T>) {
    const admin = kafka.admin();
    await admin.connect();
    return use(admin).finally(() => admin.disconnect());
  }
  const total = (offsets: { offset: string }[]) =>
    offsets.reduce((sum, { offset }) => sum + Math.max(0, Number(offset)), 0);
  const count = (topic: string) =>
    asAdmin(async (admin) =>
      (await admin.listTopics()).includes(topic) ? total(await admin.fetchTopicOffsets(topic)) : 0,
    );

  async function produce(topic: string, records: Message[]) {
    const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;
    const producer = kafka.producer({ createPartitioner });
    await producer.connect();
    for (const messages of chunks(records, 500)) await producer.send({ topic, messages });
    await producer.disconnect();
  }

  async function read(topic: string) {
    const expected = await count(topic);
    const records: Fetched[] = [];
    const consumer = kafka.consumer({ groupId: crypto.randomUUID(), maxWaitTimeInMs: 100 });
    await consumer.subscribe({ topic, fromBeginning: true });
    await consumer.run({ eachMessage: async ({ message }) => void records.push(message) });
    await waitFor(`the records of ${topic}`, () => records.length >= expected);
    await consumer.disconnect();
    return records;
  }

  return {
    name,
    source,
    prefix,
    count,
    produce,
    read,
    asAdmin,
    // The mock has no CreateTopics, but makes a topic when a consumer asks about it.
    async create() {
      const consumer = kafka.consumer({ groupId });
      await consumer.subscribe({ topic: name });
      await consumer.disconnect();
    },
    send: (messages) => produce(name, messages.map(record)),
    sendAsRetry: (message) => produce(`${prefix}.retry.1s`, [record(message)]),
    consume: (handler, options) =>
      consume(source, (message, context) => handler(view(message), context), options),
    redrive: (options) => redrive(source, options),
    letters: (options) => collect(deadLetters(source, options), view),
    remaining: () =>
      asAdmin(async (admin) => {
        const retries = (await admin.listTopics()).filter((t) => t.startsWith(`${prefix}.retry`));
        let lag = 0;
        for (const each of await admin.fetchOffsets({ groupId, topics: [name, ...retries] })) {
          lag += total(await admin.fetchTopicOffsets(each.topic)) - total(each.partitions);
        }
        return lag;
      }),
    deadCount: () => count(`${prefix}.dlq`),
    dead: async () => (await read(`${prefix}.dlq`)).map(view),
  } satisfies TestQueue & Record<string, unknown>;
}
