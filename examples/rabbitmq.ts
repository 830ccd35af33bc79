// AMQP_URL=amqp://localhost npx tsx examples/rabbitmq.ts
// One order succeeds at once, one on its second attempt, and one only after a redrive.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'amqplib';
import { consume, redrive } from 'dasi/rabbitmq';
import { createWarehouse, ORDERS } from './support/warehouse.ts';

const url = process.env.AMQP_URL;
if (!url) throw new Error('Set AMQP_URL to the address of a RabbitMQ that you can experiment on');
const source = { url, queue: 'example-orders' };

const connection = await connect(url);
const channel = await connection.createConfirmChannel();
await channel.assertQueue(source.queue, { arguments: { 'x-queue-type': 'quorum' } });
for (const order of ORDERS) channel.sendToQueue(source.queue, Buffer.from(order));
await channel.waitForConfirms();
await connection.close();

const warehouse = createWarehouse();
let dead = 0;
const consumer = await consume(source, ({ content }) => warehouse.ship(`${content}`), {
  maxAttempts: 3,
  onRetry: ({ message, delay }) => console.log(`${message.content}: again in ${delay} ms`),
  onGiveUp: ({ message }) => console.log(`${message.content}: dead letter ${++dead}`),
  onError: console.error,
});

while (!dead) await sleep(100);
warehouse.restock();
console.log(`Redrove ${await redrive(source)}`);
await warehouse.allShipped;
await consumer.stop();
