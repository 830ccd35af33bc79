// KAFKA_BROKER=localhost:9092 npx tsx examples/kafka.ts
// One order succeeds at once, one on its second attempt, and one only after a redrive.
import { setTimeout as sleep } from 'node:timers/promises';
import { consume, redrive } from 'dasi/kafka';
import kafkajs from 'kafkajs';
import { createWarehouse, ORDERS } from './support/warehouse.ts';

const broker = process.env.KAFKA_BROKER;
if (!broker)
  throw new Error('Set KAFKA_BROKER to the address of a Kafka that you can experiment on');
const kafka = new kafkajs.Kafka({ brokers: [broker], logLevel: kafkajs.logLevel.WARN });
const source = { kafka, topic: 'example-orders', groupId: 'shipping' };

const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
await producer.connect();
await producer.send({ topic: source.topic, messages: ORDERS.map((value) => ({ value })) });
await producer.disconnect();

const warehouse = createWarehouse();
let dead = 0;
const consumer = await consume(source, ({ value }) => warehouse.ship(`${value}`), {
  maxAttempts: 3,
  onRetry: ({ message, delay }) => console.log(`${message.value}: again in ${delay} ms`),
  onGiveUp: ({ message }) => console.log(`${message.value}: dead letter ${++dead}`),
  onError: console.error,
});

while (!dead) await sleep(100);
warehouse.restock();
console.log(`Redrove ${await redrive(source)}`);
await warehouse.allShipped;
await consumer.stop();
