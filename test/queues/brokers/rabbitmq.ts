import { type ConfirmChannel, connect, type Message } from 'amqplib';
import { consume, deadLetters, redrive } from '../../../src/rabbitmq.ts';
import { waitFor } from '../../support/process.ts';
import { collect, seen, sent, type TestQueue } from './broker.ts';

export async function onChannel<T>(url: string, use: (channel: ConfirmChannel) => Promise<T>) {
  const connection = (await connect(url, { noDelay: true })).on('error', () => {});
  try {
    const channel = (await connection.createConfirmChannel()).on('error', () => {});
    const result = await use(channel);
    await channel.waitForConfirms();
    await channel.close();
    return result;
  } finally {
    await connection.close();
  }
}

function view({ content, fields, properties }: Message) {
  const key = properties.headers?.['dasi-routing-key'] ?? fields.routingKey;
  return seen(content, key, properties.headers);
}

export function rabbitQueue(url: string, name: string, type = 'quorum') {
  const source = { url, queue: name };
  const count = (queue: string) =>
    onChannel(url, async (channel) => (await channel.checkQueue(queue)).messageCount);
  const queue = {
    name,
    source,
    count,
    create: () =>
      onChannel(url, async (channel) => {
        await channel.assertExchange(name, 'fanout');
        await channel.assertQueue(name, { arguments: { 'x-queue-type': type } });
        await channel.bindQueue(name, name, '');
      }),
    send: (messages) =>
      onChannel(url, async (channel) => {
        for (const { body, key = '', headers } of messages.map(sent)) {
          channel.publish(name, key, Buffer.from(body), { headers, persistent: true });
        }
      }),
    sendAsRetry: (message): Promise<void> => queue.send([message]),
    consume: (handler, options) =>
      consume(source, (message, context) => handler(view(message), context), options),
    redrive: (options) => redrive(source, options),
    letters: (options) => collect(deadLetters(source, options), view),
    remaining: () => count(name),
    deadCount: () => count(`${name}.dlq`),
    dead: async (): Promise<ReturnType<typeof view>[]> =>
      (await queue.peek(`${name}.dlq`)).map(view),
    async peek(other: string) {
      const messages: Message[] = [];
      await onChannel(url, async (channel) => {
        for (let next = await channel.get(other); next; next = await channel.get(other)) {
          messages.push(next);
        }
      });
      await waitFor('their return', async () => (await count(other)) >= messages.length);
      return messages;
    },
  } satisfies TestQueue & Record<string, unknown>;
  return queue;
}
