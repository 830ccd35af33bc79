// Each broker with a full dead-letter queue.
import { randomUUID } from 'node:crypto';
import { CreateQueueCommand, SendMessageBatchCommand } from '@aws-sdk/client-sqs';
import { connect } from 'amqplib';
import * as kafka from 'dasi/kafka';
import * as rabbitmq from 'dasi/rabbitmq';
import * as sqs from 'dasi/sqs';
import kafkajs from 'kafkajs';
import { sqsClient } from '../../test/support/sqs.ts';

export type Bury = (
  address: string,
  count: number,
) => Promise<{ read(): AsyncIterable<unknown>; redrive(filter: () => boolean): Promise<number> }>;

export const BURY: Record<'RabbitMQ' | 'SQS' | 'Kafka', Bury> = {
  async RabbitMQ(url, count) {
    const source = { url, queue: randomUUID() };
    const channel = await (await connect(url)).createConfirmChannel();
    await channel.assertQueue(source.queue);
    await channel.assertQueue(`${source.queue}.dlq`, { arguments: { 'x-queue-type': 'quorum' } });
    for (let sent = 1; sent <= count; sent++) {
      channel.sendToQueue(`${source.queue}.dlq`, Buffer.alloc(10));
      if (sent % 1000 === 0) await channel.waitForConfirms();
    }
    return {
      read: () => rabbitmq.deadLetters(source),
      redrive: (filter) => rabbitmq.redrive(source, { filter }),
    };
  },

  async SQS(endpoint, count) {
    const client = sqsClient(endpoint);
    const create = async (): Promise<string> =>
      (await client.send(new CreateQueueCommand({ QueueName: randomUUID() }))).QueueUrl as string;
    const source = { client, queueUrl: await create(), deadLetterQueueUrl: await create() };
    const Entries = Array.from({ length: 10 }, (_, at) => ({
      Id: `${at}`,
      MessageBody: 'x'.repeat(10),
    }));
    for (let sent = 0; sent < count; sent += 10) {
      await client.send(
        new SendMessageBatchCommand({ QueueUrl: source.deadLetterQueueUrl, Entries }),
      );
    }
    return {
      read: () => sqs.deadLetters(source),
      redrive: (filter) => sqs.redrive(source, { filter }),
    };
  },

  async Kafka(broker, count) {
    const client = new kafkajs.Kafka({ brokers: [broker], logLevel: 0, connectionTimeout: 10_000 });
    const source = { kafka: client, topic: randomUUID(), groupId: 'g' };
    const producer = client.producer({
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
    });
    await producer.connect();
    const messages = Array.from({ length: 2000 }, () => ({ value: Buffer.alloc(10) }));
    for (let sent = 0; sent < count; sent += messages.length) {
      await producer.send({ topic: `${source.topic}.g.dlq`, messages });
    }
    return {
      read: () => kafka.deadLetters(source),
      redrive: (filter) => kafka.redrive(source, { filter }),
    };
  },
};
