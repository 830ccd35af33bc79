// What a consumer costs when nothing fails, and what it holds while messages wait. RabbitMQ is real;
// SQS is the fauxqs emulator and Kafka is librdkafka's mock.
import { setTimeout as sleep } from 'node:timers/promises';
import { startKafka } from '../../test/support/kafka.ts';
import { startRabbitMQ } from '../../test/support/rabbitmq.ts';
import { startSqs } from '../../test/support/sqs.ts';
import { type Comparison, cpuTime, type Figures, liveHeap, type Suite } from '../harness.ts';
import { BURY, type Bury } from '../support/dead-letters.ts';
import { type Fill, kafka, rabbitmq, sqs } from '../support/queues.ts';

type Addresses = Record<'RabbitMQ' | 'SQS' | 'Kafka', string>;

interface Load {
  count: number;
  bytes: number;
  concurrency: number;
  /** Milliseconds that a handler waits, as if for I/O. */
  work?: number;
}

const RIVALS = {
  RabbitMQ: ['amqplib'],
  SQS: ['AWS SDK', 'sqs-consumer', 'sqs-consumer, batches'],
  Kafka: ['kafkajs'],
};

async function drain(fill: Fill, address: string, name: string, load: Load): Promise<Figures> {
  const { count, bytes, concurrency, work } = load;
  const start = (await fill(address, count, bytes))[name];
  const warmUp = count / 5;
  let handled = 0;
  let reached = (): void => {};
  const milestone = (): Promise<void> =>
    new Promise((resolve) => {
      reached = resolve;
    });
  const warm = milestone();
  start?.(
    async () => {
      if (work) await sleep(work);
      if (++handled === warmUp || handled === count) reached();
    },
    { concurrency },
  );
  await warm;
  const [began, left] = [performance.now(), count - handled];
  const cpu = await cpuTime(milestone);
  return {
    'messages/s': (left * 1000) / (performance.now() - began),
    'CPU µs each': (cpu * 1000) / left,
  };
}

function throughput(broker: keyof Addresses, kind: string, fill: Fill, load: Load) {
  const { bytes, concurrency, work } = load;
  const handlers = work ? `handlers of ${work} ms` : 'empty handlers';
  return {
    title: `${broker}${kind}: ${concurrency} ${handlers}, ${bytes} bytes a message`,
    rounds: 3,
    contenders: Object.fromEntries(
      [...RIVALS[broker].slice(0, 1), 'dasi', ...RIVALS[broker].slice(1)].map((name) => [
        name,
        (addresses) => drain(fill, addresses[broker], name, load),
      ]),
    ),
  } satisfies Comparison<Addresses>;
}

/** The consumer's heap when 10,000 messages, and then 100,000, are waiting for their retry. */
async function heapWhileWaiting(fill: Fill, address: string): Promise<Figures> {
  const { dasi } = await fill(address, 100_000, 10);
  const heaps: number[] = [];
  let waiting = 0;
  await new Promise<void>((done) => {
    dasi?.(() => Promise.reject(new Error('down')), {
      ...{ concurrency: 100, pacing: false, backoff: [900_000], jitter: 'none' },
      onRetry() {
        if (++waiting === 10_000 || waiting === 100_000) heaps.push(liveHeap() / 1e6);
        if (waiting === 100_000) done();
      },
    });
  });
  const [early = NaN, late = NaN] = heaps;
  return { 'MB at 100,000': late, 'MB at 10,000': early };
}

/** Reads them all, and then redrives one in a hundred. The heap is read just before the last. */
async function sift(bury: Bury, address: string, count: number): Promise<Figures> {
  const { read, redrive } = await bury(address, count);
  const before = liveHeap();
  let [seen, heap, began] = [0, NaN, performance.now()];
  for await (const _ of read()) if (++seen === count) heap = liveHeap() - before;
  const reading = performance.now() - began;
  began = performance.now();
  const moved = await redrive(() => seen++ % 100 === 0);
  if (seen !== 2 * count || moved !== count / 100) throw new Error(`Saw ${seen}, moved ${moved}`);
  return {
    'read, s': reading / 1000,
    'filter, s': (performance.now() - began) / 1000,
    MB: heap / 1e6,
  };
}

export default {
  async setUp() {
    const servers = await Promise.all([startRabbitMQ(), startSqs(), startKafka()]);
    const [{ url }, { endpoint }, { brokers }] = servers;
    return {
      context: { RabbitMQ: url, SQS: endpoint, Kafka: brokers.join() },
      tearDown: () => Promise.all(servers.map((server) => server.stop())),
    };
  },
  comparisons: [
    throughput('RabbitMQ', ', classic queue', rabbitmq('classic'), {
      count: 30_000,
      bytes: 100,
      concurrency: 10,
    }),
    throughput('RabbitMQ', ', quorum queue', rabbitmq('quorum'), {
      count: 10_000,
      bytes: 4000,
      concurrency: 100,
      work: 5,
    }),
    throughput('SQS', '', sqs, { count: 2000, bytes: 100, concurrency: 10 }),
    throughput('SQS', '', sqs, { count: 2000, bytes: 4000, concurrency: 50, work: 20 }),
    throughput('Kafka', '', kafka, { count: 140_000, bytes: 100, concurrency: 10 }),
    throughput('Kafka', '', kafka, { count: 6000, bytes: 1000, concurrency: 10, work: 1 }),
    ...(['RabbitMQ', 'SQS', 'Kafka'] as const).map((broker) => ({
      title: `Dead letters on ${broker}`,
      rounds: 1,
      contenders: Object.fromEntries(
        [10_000, 100_000].map((count) => [
          `${count}`,
          (addresses: Addresses) => sift(BURY[broker], addresses[broker], count),
        ]),
      ),
    })),
    {
      title: 'Heap of a consumer whose messages are waiting',
      rounds: 1,
      contenders: {
        RabbitMQ: (addresses) => heapWhileWaiting(rabbitmq('classic'), addresses.RabbitMQ),
        SQS: (addresses) => heapWhileWaiting(sqs, addresses.SQS),
        Kafka: (addresses) => heapWhileWaiting(kafka, addresses.Kafka),
      },
    },
  ],
} satisfies Suite<Addresses>;
