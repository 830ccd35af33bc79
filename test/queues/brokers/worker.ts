// A consumer in a process of its own, for tests to kill. It notes each success in a file.
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TestQueue } from './broker.ts';

const [broker, address = '', name = '', log = '', options = '{}'] = process.argv.slice(2);
const open: Record<string, () => Promise<TestQueue>> = {
  rabbitmq: async () => (await import('./rabbitmq.ts')).rabbitQueue(address, name),
  sqs: async () => (await import('./sqs.ts')).sqsQueue(address, name),
  kafka: async () => (await import('./kafka.ts')).kafkaQueue(address, name),
};
const queue = await open[broker as string]?.();
await queue?.consume(
  async ({ text }, { attempt }) => {
    if (text === 'fatal') process.kill(process.pid, 'SIGKILL');
    await sleep(broker === 'kafka' ? 5 : 25);
    const id = Number(text);
    if (id % 100 === 99) throw new Error('always');
    if (id % 5 === 0 && attempt <= 1 + (id % 2)) throw new Error('at times');
    appendFileSync(log, `${text}\n`);
  },
  { ...JSON.parse(options), onError() {} },
);
