// Each broker's consumers behind one face: dasi, the bare driver, and any peer.
import { randomUUID } from 'node:crypto';
import {
  CreateQueueCommand,
  DeleteMessageBatchCommand,
  ReceiveMessageCommand,
  SendMessageBatchCommand,
} from '@aws-sdk/client-sqs';
import { connect } from 'amqplib';
import { consume as consumeKafka } from 'dasi/kafka';
import { consume as consumeRabbitMQ } from 'dasi/rabbitmq';
import { type ConsumeOptions, consume as consumeSqs } from 'dasi/sqs';
import kafkajs from 'kafkajs';
import { Consumer as SqsConsumer } from 'sqs-consumer';
import { sqsClient } from '../../test/support/sqs.ts';

export type Options = ConsumeOptions<unknown> & { concurrency: number };

export type Start = (handler: () => Promise<unknown>, options: Options) => Promise<unknown>;

/** Makes a queue that holds `count` messages of `bytes` each, and gives the ways to consume it. */
export type Fill = (
  address: string,
  count: number,
  bytes: number,
) => Promise<Record<string, Start>>;

export function rabbitmq(type: 'classic' | 'quorum'): Fill {
  return async (url, count, bytes) => {
    const queue = randomUUID();
    const connection = await connect(url, { noDelay: true });
    const publisher = await connection.createConfirmChannel();
    await publisher.assertQueue(queue, { arguments: { 'x-queue-type': type } });
    for (let sent = 1; sent <= count; sent++) {
      publisher.sendToQueue(queue, Buffer.alloc(bytes), { headers: { tenant: 'one' } });
      if (sent % 1000 === 0 || sent === count) await publisher.waitForConfirms();
    }
    return {
      dasi: (handler, options) => consumeRabbitMQ({ url, queue }, handler, options),
      async amqplib(handler, { concurrency }) {
        const channel = await connection.createChannel();
        await channel.prefetch(concurrency);
        await channel.consume(queue, async (message) => {
          await handler();
          if (message) channel.ack(message);
        });
      },
    };
  };
}

export const sqs: Fill = async (endpoint, count, bytes) => {
  const client = sqsClient(endpoint);
  const create = async (): Promise<string> =>
    (await client.send(new CreateQueueCommand({ QueueName: randomUUID() }))).QueueUrl as string;
  const [QueueUrl, deadLetterQueueUrl] = await Promise.all([create(), create()]);
  const MessageBody = 'x'.repeat(bytes);
  const Entries = Array.from({ length: 10 }, (_, at) => ({ Id: `${at}`, MessageBody }));
  for (let sent = 0; sent < count; sent += 10) {
    await client.send(new SendMessageBatchCommand({ QueueUrl, Entries }));
  }

  /** One loop for each ten handlers, since a receive gives at most ten messages. */
  const inLoops =
    (loop: (handler: () => Promise<unknown>) => unknown): Start =>
    async (handler, { concurrency }) => {
      for (let handlers = 0; handlers < concurrency; handlers += 10) loop(handler);
    };
  const peer = { sqs: client, queueUrl: QueueUrl, batchSize: 10 };
  return {
    dasi: (handler, options) =>
      consumeSqs({ client, queueUrl: QueueUrl, deadLetterQueueUrl }, handler, options),
    'AWS SDK': inLoops(async (handler) => {
      for (;;) {
        const { Messages = [] } = await client.send(
          new ReceiveMessageCommand({ QueueUrl, MaxNumberOfMessages: 10, WaitTimeSeconds: 20 }),
        );
        await Promise.all(Messages.map(handler));
        const done = Messages.map(({ ReceiptHandle }, at) => ({ Id: `${at}`, ReceiptHandle }));
        if (done.length)
          await client.send(new DeleteMessageBatchCommand({ QueueUrl, Entries: done }));
      }
    }),
    'sqs-consumer': inLoops((handler) =>
      SqsConsumer.create({ ...peer, handleMessage: (one) => handler().then(() => one) }).start(),
    ),
    'sqs-consumer, batches': inLoops((handler) =>
      SqsConsumer.create({
        ...peer,
        handleMessageBatch: (batch) => Promise.all(batch.map(handler)).then(() => batch),
      }).start(),
    ),
  };
};

export const kafka: Fill = async (broker, count, bytes) => {
  const client = new kafkajs.Kafka({ brokers: [broker], logLevel: 0, connectionTimeout: 10_000 });
  const topic = randomUUID();
  const producer = client.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  const messages = Array.from({ length: 2000 }, () => ({ value: Buffer.alloc(bytes) }));
  for (let sent = 0; sent < count; sent += messages.length)
    await producer.send({ topic, messages });
  return {
    dasi: (handler, options) =>
      consumeKafka({ kafka: client, topic, groupId: topic }, handler, options),
    async kafkajs(handler, { concurrency }) {
      const consumer = client.consumer({ groupId: topic });
      await consumer.subscribe({ topic, fromBeginning: true });
      await consumer.run({
        partitionsConsumedConcurrently: concurrency,
        eachMessage: handler as () => Promise<void>,
      });
    },
  };
};
