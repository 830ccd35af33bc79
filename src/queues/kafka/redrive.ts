import { execute } from '../../retry/loop.ts';
import { follow, upkeep } from '../background.ts';
import { withNotesIfTheyFit } from '../copying.ts';
import { type RedriveOptions, redriveSignal } from '../options.ts';
import {
  type Admin,
  type BatchPayload,
  createMember,
  createProducer,
  isKafkaJS,
  type PartitionOffset,
  withAdmin,
} from './client.ts';
import { copyOf, fromCopy, send } from './record.ts';
import { checkKafkaSource, deadLetterTopic, type KafkaSource, retryTopic } from './source.ts';

/** Milliseconds between looks at how far the redrive's group has committed. */
const PROGRESS_POLL = 250;

/**
 * Moves what is in `<topic>.<groupId>.dlq` now back to that group alone, to start again at attempt
 * 1, and gives the count. A dead letter is passed only once its copy is acknowledged.
 */
export async function redrive(source: KafkaSource, options?: RedriveOptions): Promise<number> {
  checkKafkaSource(source);
  const signal = redriveSignal(options);
  const topic = deadLetterTopic(source);
  return withAdmin(source.kafka, async (admin) => {
    if (!(await admin.listTopics()).includes(topic)) return 0;
    const ends = (await admin.fetchTopicOffsets(topic))
      .filter(({ offset, low }) => offset !== low)
      .map(({ partition, offset }) => ({ partition, offset }));
    if (!ends.length) return 0;
    const isDone = (): Promise<boolean> => hasCommitted(admin, source, ends);
    const moved = (await isDone()) ? 0 : await moveUpTo(ends, source, isDone, signal);
    // An idle group's offsets expire. Where this is refused, they remain the only record.
    await admin.deleteTopicRecords({ topic, partitions: ends }).catch(() => {});
    return moved;
  });
}

/** The group whose offsets say which dead letters have been moved. */
function redriveGroup({ groupId, topic }: KafkaSource): string {
  return `${groupId}.redrive.${topic}`;
}

/** Asks the broker, because a redrive that runs elsewhere may be given some of the partitions. */
async function hasCommitted(
  admin: Admin,
  source: KafkaSource,
  ends: PartitionOffset[],
): Promise<boolean> {
  const topic = deadLetterTopic(source);
  const partitions = ends.map(({ partition }) => partition);
  const [committed] = await admin.fetchOffsets({
    groupId: redriveGroup(source),
    topics: [isKafkaJS(source.kafka) ? topic : { topic, partitions }],
  });
  return ends.every(
    ({ partition, offset }) => offsetOf(committed?.partitions ?? [], partition) >= Number(offset),
  );
}

function offsetOf(offsets: PartitionOffset[], partition: number): number {
  return Number(offsets.find((each) => each.partition === partition)?.offset ?? 0);
}

async function moveUpTo(
  ends: PartitionOffset[],
  source: KafkaSource,
  isDone: () => Promise<boolean>,
  signal: AbortSignal | undefined,
): Promise<number> {
  const { kafka, consumerConfig } = source;
  const running = follow(signal);
  const fail = (error: unknown): void => running.abort(error);
  const member = createMember(kafka, redriveGroup(source), consumerConfig, fail);
  const producer = createProducer(kafka);
  // The work topic would reach every group. With no due time, a copy here is read at once.
  const target = retryTopic(source, 1000);
  let moved = 0;

  const move = async ({ batch, pause, resolveOffset, heartbeat }: BatchPayload): Promise<void> => {
    const end = offsetOf(ends, batch.partition);
    for (const record of batch.messages) {
      if (running.signal.aborted) return;
      // Whatever lies beyond the end has died since this began.
      if (Number(record.offset) >= end) return void pause();
      const message = fromCopy(record, batch.partition);
      try {
        await withNotesIfTheyFit({}, (notes) => send(producer, target, copyOf(message, notes)));
      } catch (error) {
        return fail(error);
      }
      resolveOffset(record.offset);
      moved++;
      await heartbeat();
    }
  };
  try {
    await producer.connect();
    await member.connect();
    await member.subscribe([deadLetterTopic(source)]);
    await member.run(ends.length, move);
    const polling = { maxAttempts: Infinity, backoff: [PROGRESS_POLL], until: Boolean };
    await execute(
      upkeep(isDone, () => false),
      { ...polling, signal: running.signal },
    );
    return moved;
  } finally {
    running.abort();
    await member.disconnect().catch(() => {});
    await producer.disconnect().catch(() => {});
  }
}
