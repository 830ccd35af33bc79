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
  commitOffsetsIfNecessary(): Promise<void>;
  /** Pauses the batch's partition, and gives the function that resumes it. */
  pause(): () => void;
  isStale(): boolean;
}

interface Connectable {
  connect(): Promise<void>;
  disconnect(): Promise<void>;
}

export interface Producer extends Connectable {
  send(record: { topic: string; messages: Outgoing[] }): Promise<unknown>;
}

export interface PartitionOffset {
  partition: number;
  offset: string;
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
  const config = isKafkaJS(kafka) ? { createPartitioner: () => inTurn } : { 'linger.ms': 0 };
  return kafka.producer(config as never) as Producer;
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
