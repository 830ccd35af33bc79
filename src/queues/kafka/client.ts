// The part of the API that kafkajs and Confluent's client share, and the settings in which they
// differ. Neither is imported, so that either one is enough.

/** A `Kafka` of kafkajs, or a `KafkaJS.Kafka` of @confluentinc/kafka-javascript. */
export interface KafkaClient {
  consumer(config: never): unknown;
  producer(config: never): unknown;
  admin(config: never): unknown;
}

/** A record as the driver gives it, with the place and time that it had in the work topic. */
export interface KafkaMessage {
  key: Buffer | null;
  value: Buffer | null;
  headers?: Record<string, Buffer | string | (Buffer | string)[] | undefined> | undefined;
  /** Milliseconds since 1970. */
  timestamp: string;
  partition: number;
  offset: string;
}

export type Fetched = Omit<KafkaMessage, 'partition'>;

export type Outgoing = Pick<KafkaMessage, 'key' | 'value' | 'headers'>;

export interface BatchPayload {
  batch: { topic: string; partition: number; messages: Fetched[] };
  resolveOffset(offset: string): void;
  heartbeat(): Promise<void>;
  /** kafkajs commits `offsets` at once, if it is given any. */
  commitOffsetsIfNecessary(offsets?: {
    topics: { topic: string; partitions: PartitionOffset[] }[];
  }): Promise<void>;
  /** Pauses the batch's partition, and gives the function that resumes it. */
  pause(): () => void;
  isStale(): boolean;
}

interface Connectable {
  connect(): Promise<void>;
  disconnect(): Promise<void>;
}

export interface Producer extends Connectable {
  send(record: { topic: string; messages: Outgoing[]; compression?: number }): Promise<unknown>;
}

export interface PartitionOffset {
  partition: number;
  offset: string;
  metadata?: string | null | undefined;
}

interface TopicMetadata {
  partitions: { replicas: number[] }[];
}

export interface Setting {
  configName: string;
  configValue: string;
  /** 1 if it was set on the topic itself. */
  configSource?: number;
}

export interface Admin extends Connectable {
  listTopics(): Promise<string[]>;
  createTopics(options: { topics: object[] }): Promise<unknown>;
  fetchTopicMetadata(options: {
    topics: string[];
  }): Promise<TopicMetadata[] | { topics: TopicMetadata[] }>;
  /** Confluent's client has none. */
  describeConfigs?(options: {
    resources: { type: number; name: string; configNames: string[] }[];
    includeSynonyms: boolean;
  }): Promise<{ resources: { resourceName: string; configEntries: Setting[] }[] }>;
  fetchTopicOffsets(topic: string): Promise<(PartitionOffset & { low: string })[]>;
  fetchOffsets(options: {
    groupId: string;
    topics: (string | { topic: string; partitions: number[] })[];
  }): Promise<{ partitions: PartitionOffset[] }[]>;
  deleteTopicRecords(options: { topic: string; partitions: PartitionOffset[] }): Promise<unknown>;
}

export interface GroupMember extends Connectable {
  subscribe(topics: string[]): Promise<void>;
  /** Calls `listener` after each rebalance. Only for kafkajs. */
  onJoin(listener: () => void): void;
  /** Only the offsets that `eachBatch` resolves are committed, and the rest are fetched again. */
  run(concurrency: number, eachBatch: (payload: BatchPayload) => Promise<void>): Promise<void>;
}

interface DriverConsumer extends Connectable {
  subscribe(subscription: object): Promise<void>;
  run(config: object): Promise<void>;
  on(event: string, listener: (event: { payload: { error: unknown } }) => void): void;
}

/** A resumed partition is fetched only when the fetch in progress ends, so keep that short. */
const FETCH_WAIT = 500;

/** What has been handled since the last commit is handled again after a crash. */
const COMMIT_INTERVAL = 500;

/** The error code of MESSAGE_TOO_LARGE, in both clients. */
const MESSAGE_TOO_LARGE = 10;

/** The one compression that kafkajs has built in. */
const GZIP = 1;

export function isTooLarge(error: unknown): boolean {
  return (error as { code?: unknown }).code === MESSAGE_TOO_LARGE;
}

export function isKafkaJS(kafka: KafkaClient): boolean {
  return 'logger' in kafka;
}

export function createMember(
  kafka: KafkaClient,
  groupId: string,
  overrides: { retry?: object; metadataMaxAge?: number } | undefined,
  onCrash: (error: unknown) => void,
  autoCommit = true,
): GroupMember {
  const commits = autoCommit ? { autoCommit, autoCommitInterval: COMMIT_INTERVAL } : { autoCommit };
  const shared = { maxWaitTimeInMs: FETCH_WAIT, ...overrides, groupId };
  const fromBeginning = true;
  const config = isKafkaJS(kafka)
    ? { ...shared, retry: { ...shared.retry, restartOnFailure: async () => false } }
    : { kafkaJS: { ...shared, fromBeginning, ...commits } };
  const consumer = kafka.consumer(config as never) as DriverConsumer;
  // Confluent's client has no events, and reconnects by itself.
  if (isKafkaJS(kafka)) consumer.on('consumer.crash', ({ payload }) => onCrash(payload.error));
  return {
    connect: () => consumer.connect(),
    disconnect: () => consumer.disconnect(),
    onJoin: (listener) => consumer.on('consumer.group_join', listener),
    subscribe: (topics) =>
      consumer.subscribe(isKafkaJS(kafka) ? { topics, fromBeginning } : { topics }),
    run: (partitionsConsumedConcurrently, eachBatch) =>
      consumer.run({
        partitionsConsumedConcurrently,
        eachBatch,
        eachBatchAutoResolve: false,
        ...(isKafkaJS(kafka) && commits),
      }),
  };
}

/** Both clients wait for every in-sync replica by default. */
export function createProducer(kafka: KafkaClient): Producer {
  // kafkajs logs a warning unless it is given a partitioner. Retries are out of order anyway.
  let sent = 0;
  const inTurn = ({ partitionMetadata }: { partitionMetadata: unknown[] }): number =>
    sent++ % partitionMetadata.length;
  if (!isKafkaJS(kafka)) return kafka.producer({ 'linger.ms': 0 } as never) as Producer;
  const producer = kafka.producer({ createPartitioner: () => inTurn } as never) as Producer;
  return {
    connect: () => producer.connect(),
    disconnect: () => producer.disconnect(),
    // The original may have fitted its topic only because it was compressed.
    send: (record) =>
      producer.send(record).catch((error) => {
        if (!isTooLarge(error)) throw error;
        return producer.send({ ...record, compression: GZIP });
      }),
  };
}

/** Runs `use` with a connected admin client. */
export async function withAdmin<T>(
  kafka: KafkaClient,
  use: (admin: Admin) => Promise<T>,
): Promise<T> {
  const admin = kafka.admin(undefined as never) as Admin;
  try {
    await admin.connect();
    return await use(admin);
  } finally {
    await admin.disconnect().catch(() => {});
  }
}
