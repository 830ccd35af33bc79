import {
  ChangeMessageVisibilityCommand,
  CreateQueueCommand,
  GetQueueAttributesCommand,
  GetQueueUrlCommand,
  type Message,
  ReceiveMessageCommand,
  SendMessageBatchCommand,
} from '@aws-sdk/client-sqs';
import { consume, deadLetters, redrive } from '../../../src/sqs.ts';
import { sqsClient } from '../../support/sqs.ts';
import { chunks, collect, seen, sent, type TestQueue } from './broker.ts';

function view({ Body = '', Attributes, MessageAttributes = {} }: Message) {
  const headers = Object.entries(MessageAttributes).map(([name, { StringValue, BinaryValue }]) => [
    name,
    BinaryValue ? Buffer.from(BinaryValue) : StringValue,
  ]);
  return seen(Body, Attributes?.MessageGroupId, Object.fromEntries(headers));
}

function attribute(value: string | Buffer) {
  return typeof value === 'string'
    ? { DataType: 'String', StringValue: value }
    : { DataType: 'Binary', BinaryValue: value };
}

/** A FIFO queue if `name` ends in `.fifo`. */
export function sqsQueue(endpoint: string, name: string, attributes = {}) {
  const client = sqsClient(endpoint);
  const isFifo = name.endsWith('.fifo');
  const deadName = `dead-${name}`;
  const urlOf = async (QueueName: string) =>
    (await client.send(new GetQueueUrlCommand({ QueueName }))).QueueUrl as string;
  const source = async () => ({
    client,
    queueUrl: await urlOf(name),
    deadLetterQueueUrl: await urlOf(deadName),
  });
  const make = async (QueueName: string, own = {}) => {
    const Attributes = { ...(isFifo && { FifoQueue: 'true' }), ...own };
    await client.send(new CreateQueueCommand({ QueueName, Attributes }));
  };
  const count = async (of: string) => {
    const { Attributes = {} } = await client.send(
      new GetQueueAttributesCommand({ QueueUrl: await urlOf(of), AttributeNames: ['All'] }),
    );
    const { ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible } = Attributes;
    return Number(ApproximateNumberOfMessages) + Number(ApproximateNumberOfMessagesNotVisible);
  };
  const queue = {
    name,
    deadName,
    client,
    source,
    make,
    count,
    async create() {
      await make(deadName);
      await make(name, attributes);
    },
    async send(messages) {
      const QueueUrl = await urlOf(name);
      for (const chunk of chunks(messages.map(sent), 10)) {
        const Entries = chunk.map(({ body, key, headers = {} }, at) => ({
          Id: `${at}`,
          MessageBody: body.toString(),
          MessageAttributes: Object.fromEntries(
            Object.entries(headers).map(([header, value]) => [header, attribute(value)]),
          ),
          ...(isFifo && { MessageGroupId: key, MessageDeduplicationId: crypto.randomUUID() }),
        }));
        const { Failed } = await client.send(new SendMessageBatchCommand({ QueueUrl, Entries }));
        if (Failed?.length) throw new Error(Failed[0]?.Message);
      }
    },
    sendAsRetry: (message): Promise<void> => queue.send([message]),
    consume: async (handler, options) =>
      consume(await source(), (message, context) => handler(view(message), context), options),
    redrive: async (options) => redrive(await source(), options),
    letters: async (options) => collect(deadLetters(await source(), options), view),
    remaining: () => count(name),
    deadCount: () => count(deadName),
    async dead() {
      const QueueUrl = await urlOf(deadName);
      const command = new ReceiveMessageCommand({
        QueueUrl,
        MaxNumberOfMessages: 10,
        MessageAttributeNames: ['All'],
        MessageSystemAttributeNames: ['All'],
      });
      const messages: Message[] = [];
      for (;;) {
        const { Messages } = await client.send(command);
        if (!Messages?.length) break;
        messages.push(...Messages);
      }
      for (const { ReceiptHandle } of messages) {
        const release = { QueueUrl, ReceiptHandle, VisibilityTimeout: 0 };
        await client.send(new ChangeMessageVisibilityCommand(release));
      }
      return messages.map(view);
    },
  } satisfies TestQueue & Record<string, unknown>;
  return queue;
}
