import { execute } from '../../retry/loop.ts';
import { upkeep } from '../background.ts';
import { type Admin, withAdmin } from './client.ts';
import { deadLetterTopic, type KafkaSource, ladderOf } from './source.ts';

/** There are twelve topics to a group, and most of them are empty most of the time. */
const MOST_PARTITIONS = 6;

/**
 * Creates those of the group's topics that are missing, and gives the ones that were, the
 * work topic included. A refusal is no error, because the broker may make them when they are used.
 */
export function createTopics(source: KafkaSource): Promise<string[]> {
  return withAdmin(source.kafka, async (admin) => {
    const existing = new Set(await admin.listTopics());
    const isMissing = (topic: string): boolean => !existing.has(topic);
    const missing = [...ladderOf(source).keys(), deadLetterTopic(source)].filter(isMissing);
    if (missing.length) await createLikeWorkTopic(admin, source, missing).catch(() => {});
    return isMissing(source.topic) ? [source.topic, ...missing] : missing;
  });
}

/**
 * Repeats `step` for a few seconds while a topic is unknown. That is how a KRaft broker answers
 * about one that is still being made, and kafkajs does not ask again.
 */
export function onceTopicsAppear(step: () => Promise<void>, signal: AbortSignal): Promise<void> {
  const isUnknown = (error: unknown): boolean =>
    (error as { type?: unknown }).type === 'UNKNOWN_TOPIC_OR_PARTITION';
  return execute(upkeep(step, isUnknown), { maxAttempts: 6, jitter: 'equal', signal });
}

async function createLikeWorkTopic(
  admin: Admin,
  source: KafkaSource,
  topics: string[],
): Promise<void> {
  const metadata = await admin.fetchTopicMetadata({ topics: [source.topic] });
  const partitions = (Array.isArray(metadata) ? metadata : metadata.topics)[0]?.partitions ?? [];
  await admin.createTopics({
    topics: topics.map((topic) => ({
      topic,
      numPartitions: Math.min(partitions.length, MOST_PARTITIONS),
      replicationFactor: partitions[0]?.replicas.length,
      configEntries: [
        // Compaction would delete a waiting message that shares its key with a later one.
        { name: 'cleanup.policy', value: 'delete' },
        ...(topic === deadLetterTopic(source) ? [{ name: 'retention.ms', value: '-1' }] : []),
      ],
    })),
  });
}
