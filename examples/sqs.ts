// AWS_ENDPOINT_URL_SQS=http://localhost:4566 npx tsx examples/sqs.ts
// One order succeeds at once, one on its second attempt, and one only after a redrive.
import { setTimeout as sleep } from 'node:timers/promises';
import { CreateQueueCommand, SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs';
import { consume, redrive } from 'dasi/sqs';
import { createWarehouse, ORDERS } from './support/warehouse.ts';

const endpoint = process.env.AWS_ENDPOINT_URL_SQS;
if (!endpoint) throw new Error('Set AWS_ENDPOINT_URL_SQS to the address of an SQS emulator');
const credentials = { accessKeyId: 'example', secretAccessKey: 'example' };
const client = new SQSClient({
  endpoint,
  credentials,
  region: 'us-east-1',
  useQueueUrlAsEndpoint: false,
});

async function createQueue(QueueName: string): Promise<string> {
  return (await client.send(new CreateQueueCommand({ QueueName }))).QueueUrl as string;
}
const source = {
  client,
  queueUrl: await createQueue('example-orders'),
  deadLetterQueueUrl: await createQueue('example-orders-dead'),
};
for (const MessageBody of ORDERS) {
  await client.send(new SendMessageCommand({ QueueUrl: source.queueUrl, MessageBody }));
}

const warehouse = createWarehouse();
let dead = 0;
const consumer = await consume(source, ({ Body }) => warehouse.ship(`${Body}`), {
  maxAttempts: 3,
  onRetry: ({ message, delay }) => console.log(`${message.Body}: again in ${delay} ms`),
  onGiveUp: ({ message }) => console.log(`${message.Body}: dead letter ${++dead}`),
  onError: console.error,
});

while (!dead) await sleep(100);
warehouse.restock();
console.log(`Redrove ${await redrive(source)}`);
await warehouse.allShipped;
await consumer.stop();
client.destroy();
