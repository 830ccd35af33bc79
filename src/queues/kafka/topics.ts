import { execute } from '../../retry/loop.ts';
import { couldNot, upkeep } from '../background.ts';
import { type Admin, type Setting, withAdmin } from './client.ts';
import { deadLetterTopic, type KafkaSource, ladderOf } from './source.ts';

/** There are twelve topics to a group, and most of them are empty most of the time. */
const MOST_PARTITIONS = 6;

const TOPIC_RESOURCE = 2;
const SET_ON_TOPIC = 1;
const UNKNOWN_TOPIC = 3;

const LARGEST = 'max.message.bytes';
const RETENTION = 'retention.ms';

/** Kafka's default retention, in milliseconds. */
const WEEK = 604_800_000;

/** The work topic's settings that its copies need too. */
const INHERITED = [LARGEST, 'min.insync.replicas'];

/**
 * Creates those of the group's topics that are missing. Gives the ones that were, the work topic
 * included, and what could cost a message later. A refusal is no error, because the broker may make
 * them when they are used.
 */
export function prepareTopics(source: KafkaSource): Promise<{ missing: string[]; risks: Error[] }> {
  const dead = deadLetterTopic(source);
  const own = [...ladderOf(source).keys(), dead];
  return withAdmin(source.kafka, async (admin) => {
    const existing = await existingOf(admin, [source.topic, ...own]);
    const missing = [source.topic, ...own].filter((topic) => !existing.includes(topic));
    // Until it has been asked for one topic's offsets, kafkajs reads every topic's metadata before
    // each request, and fails if any of them lacks a leader.
    if (existing[0]) await admin.fetchTopicOffsets(existing[0]).catch(() => {});
    const settings = await settingsOf(admin, existing);
    const risks = risksOf(source, settings);
    const toCreate = own.filter((topic) => missing.includes(topic));
    try {
      if (toCreate.length) await createLikeWorkTopic(admin, source, toCreate, settings);
    } catch (error) {
      const cure = `If the broker makes it on use, its default retention will delete dead letters: create it with ${RETENTION}=-1`;
      if (missing.includes(dead)) risks.push(couldNot(`create the topic ${dead}`, error, cure));
    }
    return { missing, risks };
  });
}

/** Asks by name, because a list leaves out the topics that this user may not describe. */
export async function exists(admin: Admin, topic: string): Promise<boolean> {
  try {
    await admin.fetchTopicMetadata({ topics: [topic] });
    return true;
  } catch (error) {
    if (isUnknown(error)) return false;
    throw couldNot(`describe the topic ${topic}`, error, 'This user needs Describe on it');
  }
}

async function existingOf(admin: Admin, topics: string[]): Promise<string[]> {
  // In kafkajs the list fails while any topic at all has a partition with no leader.
  const listed = await admin.listTopics().catch(() => {});
  const existing = [];
  for (const topic of topics) {
    if (listed ? listed.includes(topic) : await exists(admin, topic)) existing.push(topic);
  }
  return existing;
}

function isUnknown(error: unknown): boolean {
  const { type, code } = error as { type?: unknown; code?: unknown };
  return type === 'UNKNOWN_TOPIC_OR_PARTITION' || code === UNKNOWN_TOPIC;
}

type Settings = Map<string, Record<string, Setting | undefined>>;

/** By topic. Empty where the client, or this user, cannot read settings. */
async function settingsOf(admin: Admin, topics: string[]): Promise<Settings> {
  const configNames = [...INHERITED, RETENTION];
  const resources = topics.map((name) => ({ type: TOPIC_RESOURCE, name, configNames }));
  const answer = await admin
    .describeConfigs?.({ resources, includeSynonyms: false })
    .catch(() => {});
  return new Map(
    answer?.resources.map(({ resourceName, configEntries }) => [
      resourceName,
      Object.fromEntries(configEntries.map((entry) => [entry.configName, entry])),
    ]),
  );
}

function risksOf(source: KafkaSource, settings: Settings): Error[] {
  const risks = [];
  const dead = deadLetterTopic(source);
  const retention = settings.get(dead)?.[RETENTION];
  if (retention && retention.configValue !== '-1' && retention.configSource !== SET_ON_TOPIC) {
    const problem = `${dead} has the broker's default retention, which deletes dead letters after ${retention.configValue} ms`;
    risks.push(new Error(`dasi: ${problem}. Set its ${RETENTION}, to -1 to keep them`));
  }
  const largest = (topic: string): number => Number(settings.get(topic)?.[LARGEST]?.configValue);
  const small = [...settings.keys()].filter((topic) => largest(topic) < largest(source.topic));
  if (small.length) {
    const problem = `the largest records of ${source.topic} do not fit in ${small.join(', ')}`;
    risks.push(new Error(`dasi: ${problem}. Set their ${LARGEST} to ${largest(source.topic)}`));
  }
  return risks;
}

/**
 * Repeats `step` for a few seconds while a topic is unknown. That is how a KRaft broker answers
 * about one that is still being made, and kafkajs does not ask again.
 */
export function onceTopicsAppear(step: () => Promise<void>, signal: AbortSignal): Promise<void> {
  return execute(upkeep(step, isUnknown), { maxAttempts: 6, jitter: 'equal', signal });
}

async function createLikeWorkTopic(
  admin: Admin,
  source: KafkaSource,
  topics: string[],
  settings: Settings,
): Promise<void> {
  const inherited = INHERITED.flatMap((name) => {
    const value = settings.get(source.topic)?.[name]?.configValue;
    return value ? [{ name, value }] : [];
  });
  // A retry must outlast a time in which the group is down for as long as its original would have.
  const kept = settings.get(source.topic)?.[RETENTION]?.configValue;
  const isShort = Number(kept) >= 0 && Number(kept) < WEEK;
  const retentionOf = (topic: string): object[] => {
    const value = topic === deadLetterTopic(source) ? '-1' : isShort ? `${WEEK}` : kept;
    return value ? [{ name: RETENTION, value }] : [];
  };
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
        ...inherited,
        ...retentionOf(topic),
      ],
    })),
  });
}
