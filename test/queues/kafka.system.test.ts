import { setTimeout as sleep } from 'node:timers/promises';
import { permanent } from 'dasi';
import { consume, type KafkaMessage, redrive } from 'dasi/kafka';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { runExample } from '../support/example.ts';
import { type KafkaMock, startKafka } from '../support/kafka.ts';
import { waitFor } from '../support/process.ts';
import { numbers } from './brokers/broker.ts';
import { CONFLUENT, CONSUMER_CONFIG, kafkaQueue } from './brokers/kafka.ts';
import {
  conformance,
  created,
  deadLetters,
  fail,
  QUICK,
  stopAfter,
  uniqueName,
} from './conformance.ts';
import { SAMPLES } from './samples/samples.ts';

let server: KafkaMock;
beforeAll(async () => {
  server = await startKafka();
});
afterAll(() => server.stop());

const fresh = () => created(kafkaQueue(server.brokers[0], uniqueName()));

const RUNGS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];

/** Topics that appeared later could cause a rebalance. */
async function createRetryTopics(prefix: string) {
  for (const seconds of RUNGS) {
    await kafkaQueue(server.brokers[0], `${prefix}.retry.${seconds}s`).create();
  }
}

/** Replaces methods of every client of one kind that `kafka` makes: the mock refuses nothing. */
function patch(kafka, kind: 'producer' | 'consumer' | 'admin', methods: Record<string, unknown>) {
  const make = kafka[kind].bind(kafka);
  kafka[kind] = (config) => {
    const client = make(config);
    for (const [name, around] of Object.entries(methods)) {
      const original = client[name]?.bind(client);
      client[name] = (argument) => around(argument, original);
    }
    return client;
  };
}

/** A `describeConfigs`, which the mock lacks, that gives the broker's defaults for some topics. */
function settings(byTopic: Record<string, Record<string, string>>) {
  const resources = Object.entries(byTopic).map(([resourceName, values]) => ({
    resourceName,
    configEntries: Object.entries(values).map(([configName, configValue]) => ({
      configName,
      configValue,
      configSource: 5,
    })),
  }));
  return async () => ({ resources });
}

describe.concurrent('Kafka', () => {
  test('a wait, and a handler, longer than the session timeout cause no rebalance', async (t) => {
    const queue = await fresh();
    await queue.send([{ body: 'waits', key: 'same' }]);
    await createRetryTopics(queue.prefix);
    let joins = 0;
    const make = queue.source.kafka.consumer.bind(queue.source.kafka);
    queue.source.kafka.consumer = (config) => {
      const onRebalance = () => void joins++;
      const consumer = make(CONFLUENT ? { ...config, rebalance_cb: onRebalance } : config);
      if (!CONFLUENT) consumer.on('consumer.group_join', onRebalance);
      return consumer;
    };
    const runs: string[] = [];
    const handler = async ({ text }, { attempt }) => {
      runs.push(`${text}#${attempt}`);
      if (text === 'slow') await sleep(CONSUMER_CONFIG.sessionTimeout + 3000);
      if (text === 'waits' && attempt === 1) fail();
    };
    await stopAfter(t, queue.consume(handler, { backoff: [16_000], jitter: 'none' }));
    await waitFor('the first attempt', () => runs.length);
    await queue.send([{ body: 'slow', key: 'same' }]);
    await waitFor('the retry', () => runs.length === 3);
    await waitFor('the commits', async () => !(await queue.remaining()));
    t.expect(runs).toEqual(['waits#1', 'slow#1', 'waits#2']);
    t.expect(joins).toBe(1);
  });

  test('what has been handled is committed while the rest of its batch still runs', async (t) => {
    const queue = await fresh();
    await queue.send(['quick', 'slow'].map((body) => ({ body, key: 'same' })));
    let isCommitted = false;
    const handler = ({ text }) => text === 'slow' && waitFor('the commit', () => isCommitted);
    await stopAfter(t, queue.consume(handler));
    isCommitted = await waitFor('one commit', async () => (await queue.remaining()) === 1);
    t.expect(await queue.remaining()).toBeLessThanOrEqual(1);
  });

  test("one group's retries and redrives never reach another", async (t) => {
    const failing = await fresh();
    const other = kafkaQueue(server.brokers[0], failing.name, 'other');
    await failing.send(['one']);
    let failures = 0;
    const handled: string[] = [];
    await Promise.all([
      stopAfter(
        t,
        failing.consume(() => ++failures && fail(), { ...QUICK, maxAttempts: 2 }),
      ),
      stopAfter(
        t,
        other.consume(({ text }) => handled.push(text)),
      ),
    ]);
    await deadLetters(failing, 1);
    await failing.redrive();
    await waitFor('the redriven attempts', () => failures === 4 && handled.length);
    t.expect(handled).toEqual(['one']);
    t.expect(await failing.count(failing.name)).toBe(1);
    t.expect(await other.deadCount()).toBe(0);
  });

  test('a retry shows the partition, offset and timestamp of the original, tombstones too', async (t) => {
    const queue = await fresh();
    const key = Buffer.from([0xff, 0, 0xfe]);
    const headers = { twice: [Buffer.from('a'), Buffer.from('b')] };
    const record = { key, value: null, headers, partition: 2, timestamp: '1700000000000' };
    await queue.produce(queue.name, [{ value: 'first', partition: 2 }, record]);
    const seen: KafkaMessage[] = [];
    const handler = (message) => !message.value && seen.push(message) < 3 && fail();
    await stopAfter(t, consume(queue.source, handler, QUICK));
    await waitFor('three attempts', () => seen.length === 3);
    for (const message of seen) t.expect(message).toMatchObject({ ...record, offset: '1' });
  });

  test('the stored format', async (t) => {
    const queue = await fresh();
    const timestamp = '1700000000000';
    const records = ['waits', 'dies'].map((value) => ({ value, partition: 3, timestamp }));
    await queue.produce(queue.name, records);
    const began = Date.now();
    const handler = ({ text }) => Promise.reject(text === 'dies' ? permanent('why') : 'later');
    await stopAfter(t, queue.consume(handler, { backoff: [100_000], jitter: 'none' }));
    await deadLetters(queue, 1);

    const stored = async (suffix: string) => {
      const [record] = await queue.read(`${queue.name}.${queue.source.groupId}.${suffix}`);
      t.expect(Number(record.timestamp)).toBeGreaterThanOrEqual(began);
      return Object.fromEntries(Object.entries(record.headers).map(([k, v]) => [k, `${v}`]));
    };
    const [{ 'dasi-due': due, ...waiting }, dead] = await Promise.all(
      ['retry.128s', 'dlq'].map(stored),
    );
    const origin = { 'dasi-attempts': '1', 'dasi-partition': '3', 'dasi-timestamp': timestamp };
    t.expect(waiting).toEqual({ ...origin, 'dasi-offset': '0', 'dasi-waited': '128000' });
    t.expect(dead).toEqual({ ...origin, 'dasi-offset': '1', 'dasi-reason': 'why' });
    t.expect(Number(due)).toBeGreaterThanOrEqual(began + 128_000);
    t.expect(Number(due)).toBeLessThanOrEqual(Date.now() + 128_000);

    const deletions: unknown[] = [];
    patch(queue.source.kafka, 'admin', {
      deleteTopicRecords: async (what) => deletions.push(what),
    });
    await queue.redrive();
    const topic = `${queue.prefix}.dlq`;
    const groupId = `${queue.source.groupId}.redrive.${queue.name}`;
    const [{ partitions }] = await queue.asAdmin((a) =>
      a.fetchOffsets({ groupId, topics: [topic] }),
    );
    const { partition } = partitions.find(({ offset }) => offset === '1');
    t.expect(deletions).toEqual([{ topic, partitions: [{ partition, offset: '1' }] }]);
  });

  test('missing topics are created as durable as the work topic', async (t) => {
    const queue = await fresh();
    const asked: object[] = [];
    patch(queue.source.kafka, 'admin', {
      createTopics: async ({ topics }) => asked.push(...topics),
      describeConfigs: settings({ [queue.name]: { 'max.message.bytes': '9000000' } }),
    });
    await stopAfter(
      t,
      queue.consume(() => {}),
    );
    const like = { numPartitions: 4, replicationFactor: 1 };
    const uncompacted = { name: 'cleanup.policy', value: 'delete' };
    const large = { name: 'max.message.bytes', value: '9000000' };
    t.expect(asked).toEqual([
      ...RUNGS.map((seconds) => ({
        topic: `${queue.prefix}.retry.${seconds}s`,
        ...like,
        configEntries: [uncompacted, large],
      })),
      {
        topic: `${queue.prefix}.dlq`,
        ...like,
        configEntries: [uncompacted, large, { name: 'retention.ms', value: '-1' }],
      },
    ]);
  });

  test.for([
    ['-1', '-1'],
    ['2592000000', '2592000000'],
    ['60000', '604800000'],
  ])('a work topic with a retention of %s gets retry topics with %s', async ([own, value], t) => {
    const queue = await fresh();
    const asked = [];
    patch(queue.source.kafka, 'admin', {
      createTopics: async ({ topics }) => asked.push(...topics),
      describeConfigs: settings({ [queue.name]: { 'retention.ms': own } }),
    });
    await stopAfter(t, queue.consume(fail));
    t.expect(asked.map(({ configEntries }) => configEntries.at(-1))).toEqual(
      [...RUNGS.map(() => value), '-1'].map((value) => ({ name: 'retention.ms', value })),
    );
  });

  test('retry topics that are missing and cannot be made are named at the start', async (t) => {
    const queue = await fresh();
    patch(queue.source.kafka, 'consumer', {
      subscribe: () => Promise.reject(new Error('unknown')),
    });
    await t.expect(queue.consume(() => {})).rejects.toThrow(`${queue.prefix}.retry.1024s`);
  });

  test('topics that take a moment to appear do not fail the start', async (t) => {
    const queue = await fresh();
    await queue.send(['one']);
    // How a KRaft broker answers about a topic that it is still making.
    const unknown = Object.assign(new Error('unknown'), { type: 'UNKNOWN_TOPIC_OR_PARTITION' });
    let asks = 0;
    patch(queue.source.kafka, 'consumer', {
      subscribe: (topics, subscribe) => (++asks < 3 ? Promise.reject(unknown) : subscribe(topics)),
    });
    const handled: string[] = [];
    await stopAfter(
      t,
      queue.consume(({ text }) => handled.push(text)),
    );
    await waitFor('the record', () => handled.length);
    t.expect(asks).toBe(3);
  });

  test('while the dead-letter topic is missing, the error names it and nothing is committed', async (t) => {
    const queue = await fresh();
    await queue.send(['one']);
    let isMissing = true;
    patch(queue.source.kafka, 'producer', {
      send: (record, send) => (isMissing ? Promise.reject(new Error('unknown')) : send(record)),
    });
    const errors: Error[] = [];
    let runs = 0;
    const options = { maxAttempts: 1, onError: (error) => errors.push(error) };
    const first = await queue.consume(() => ++runs && fail(), options);
    await waitFor('more than one turn of a batch', () => errors.length >= 7);
    await first.stop();
    t.expect(errors[0].message).toMatch(/could not create the topic .*dlq.*retention\.ms=-1/s);
    t.expect(errors[1].message).toContain(`dead-letter a message: topic ${queue.prefix}.dlq`);
    t.expect({ runs, remaining: await queue.remaining() }).toEqual({ runs: 1, remaining: 1 });

    isMissing = false;
    await stopAfter(t, queue.consume(fail, options));
    await deadLetters(queue, 1);
  });

  test('a record with no room for more headers is dead-lettered as it is', async (t) => {
    const queue = await fresh();
    await queue.send([{ body: 'large', headers: { own: 'kept' } }]);
    const tooLarge = Object.assign(new Error('too large'), { code: 10 });
    patch(queue.source.kafka, 'producer', {
      send: (record, send) =>
        Object.keys(record.messages[0].headers).length > 1
          ? Promise.reject(tooLarge)
          : send(record),
    });
    await stopAfter(t, queue.consume(fail));
    await deadLetters(queue, 1);
    t.expect((await queue.dead())[0].headers).toEqual({ own: Buffer.from('kept') });
  });

  test('a record that fits only when it is compressed is retried and dead-lettered', async (t) => {
    const queue = await fresh();
    await queue.send(['large']);
    const tooLarge = Object.assign(new Error('too large'), { code: 10 });
    patch(queue.source.kafka, 'producer', {
      send: (record, send) => (record.compression ? send(record) : Promise.reject(tooLarge)),
    });
    await stopAfter(t, queue.consume(fail, { ...QUICK, maxAttempts: 2 }));
    await deadLetters(queue, 1);
    const [{ text, headers }] = await queue.dead();
    t.expect([text, `${headers['dasi-attempts']}`]).toEqual(['large', '2']);
  });

  test('a record due later than its topic waits moves on, and holds up no other', async (t) => {
    const queue = await fresh();
    const handled: [string, number, number][] = [];
    await stopAfter(
      t,
      queue.consume(({ text }, { attempt }) => handled.push([text, attempt, Date.now()])),
    );
    const due = Date.now() + 15_000;
    await queue.produce(`${queue.prefix}.retry.1s`, [
      { value: 'late', partition: 0, headers: { 'dasi-due': `${due}`, 'dasi-attempts': '4' } },
      { value: 'soon', partition: 0 },
    ]);
    await waitFor('both', () => handled.length === 2);
    t.expect(handled.map(([text, attempt]) => `${text}#${attempt}`)).toEqual(['soon#1', 'late#5']);
    t.expect(handled[1][2]).toBeGreaterThanOrEqual(due);
  });

  test('a consumer that the driver gives up on is started again', async (t) => {
    const queue = await fresh();
    await queue.send(['one']);
    await kafkaQueue(server.brokers[0], `${queue.prefix}.dlq`).create();
    let isBroken = true;
    patch(queue.source.kafka, 'consumer', {
      run: (config, run) =>
        run({
          ...config,
          eachBatch(payload) {
            if (!isBroken) return config.eachBatch(payload);
            isBroken = false;
            throw Object.assign(new Error('fatal'), { retriable: false });
          },
        }),
    });
    const errors: string[] = [];
    const handled: string[] = [];
    await stopAfter(
      t,
      queue.consume(({ text }) => handled.push(text), { onError: (e) => errors.push(e.message) }),
    );
    await waitFor('the record', () => handled.length);
    // Confluent's client never gives up.
    t.expect(errors).toEqual(CONFLUENT ? [] : ['dasi: could not consume: fatal']);
  });

  test('a redrive that cannot publish rejects, and the dead letter stays', async (t) => {
    const queue = await fresh();
    await queue.produce(`${queue.prefix}.dlq`, [{ value: 'one' }]);
    const { source } = kafkaQueue(server.brokers[0], queue.name);
    patch(source.kafka, 'producer', { send: () => Promise.reject(new Error('refused')) });
    await t.expect(redrive(source)).rejects.toThrow(`${queue.prefix}.retry.1s: refused`);
    t.expect(await queue.redrive()).toBe(1);
  });

  test('settings that would lose dead letters or refuse copies are reported at the start', async (t) => {
    const queue = await fresh();
    const dead = `${queue.prefix}.dlq`;
    await kafkaQueue(server.brokers[0], dead).create();
    patch(queue.source.kafka, 'admin', {
      describeConfigs: settings({
        [queue.name]: { 'max.message.bytes': '9000000' },
        [dead]: { 'max.message.bytes': '1000000', 'retention.ms': '604800000' },
      }),
    });
    const errors: string[] = [];
    await stopAfter(
      t,
      queue.consume(() => {}, { onError: (e) => errors.push(e.message) }),
    );
    t.expect(errors.slice(0, 2)).toEqual([
      t.expect.stringContaining('deletes dead letters after 604800000 ms'),
      t.expect.stringContaining('max.message.bytes to 9000000'),
    ]);
  });

  test('another topic with no leader stops neither consume nor redrive', async (t) => {
    const queue = await fresh();
    await queue.produce(`${queue.prefix}.dlq`, [{ value: 'one' }]);
    const leaderless = Object.assign(new Error('no leader'), { type: 'LEADER_NOT_AVAILABLE' });
    patch(queue.source.kafka, 'admin', { listTopics: () => Promise.reject(leaderless) });
    const handled: string[] = [];
    await stopAfter(
      t,
      queue.consume(({ text }) => handled.push(text)),
    );
    t.expect(await queue.redrive()).toBe(1);
    await waitFor('the record', () => handled.length);
  });

  test('a redrive that may not describe the dead-letter topic rejects', async (t) => {
    const queue = await fresh();
    patch(queue.source.kafka, 'admin', {
      fetchTopicMetadata: () => Promise.reject(new Error('Topic authorization failed')),
    });
    await t.expect(queue.redrive()).rejects.toThrow(/dlq.*needs Describe/);
  });

  test('what 0.1.0 stored is consumed at the right attempt, and redriven whole', async (t) => {
    const queue = await fresh();
    for (const [suffix, record] of SAMPLES.kafka) {
      // Its due time has to be one of this machine's.
      if (record.headers['dasi-due']) record.headers['dasi-due'] = `${Date.now() + 1000}`;
      await queue.produce(`${queue.prefix}.${suffix}`, [record]);
    }
    const seen: object[] = [];
    await stopAfter(
      t,
      consume(queue.source, (message, { attempt }) => seen.push({ ...message, attempt })),
    );
    await waitFor('the waiting record', () => seen.length);
    t.expect(await queue.letters()).toMatchObject([{ reason: 'out of stock', attempts: 2 }]);
    t.expect(await queue.redrive()).toBe(1);
    await waitFor('the dead one', () => seen.length === 2);
    const headers = { own: Buffer.from([0, 255]) };
    const whole = { key: Buffer.from('eu'), headers, partition: 2, timestamp: '1700000000000' };
    t.expect(seen).toMatchObject([
      { ...whole, value: Buffer.from('waits'), offset: '0', attempt: 3 },
      { ...whole, value: Buffer.from('dies'), offset: '1', attempt: 1 },
    ]);
  });

  test('the example', async (t) => {
    t.expect(await runExample('kafka', { KAFKA_BROKER: server.brokers[0] })).toContain('Redrove 1');
  });
});

conformance({
  broker: 'kafka',
  consume: (queue, handler, options) => consume(queue.source, handler, options),
  abortMidRedrive(queue, controller) {
    let sends = 0;
    patch(queue.source.kafka, 'producer', {
      send(record, send) {
        if (++sends === 100) controller.abort();
        return send(record);
      },
    });
  },
  address: () => server.brokers[0],
  queue: (name) => kafkaQueue(server.brokers[0], name),
});

// Alone, because it keeps the process busy.
test('handlers that only compute, for longer than the session timeout, run once each', async (t) => {
  const queue = await fresh();
  await createRetryTopics(queue.prefix);
  await queue.send(numbers(900).map((body) => ({ body, key: 'same' })));
  const cell = new Int32Array(new SharedArrayBuffer(4));
  let runs = 0;
  await stopAfter(
    t,
    queue.consume(() => {
      if (++runs <= 900) Atomics.wait(cell, 0, 0, 15);
    }),
  );
  await waitFor('the commits', async () => runs >= 900 && !(await queue.remaining()));
  t.expect(runs).toBe(900);
});
