import { randomUUID } from 'node:crypto';
import { onAbort } from '../../retry/abort.ts';
import { execute } from '../../retry/loop.ts';
import { follow, upkeep } from '../background.ts';
import { withNotesIfTheyFit } from '../copying.ts';
import { type DeadLetter, deadLetter, type RedriveOptions, Selection } from '../dead-letters.ts';
import { ATTEMPTS, REASON } from '../format.ts';
import {
  type Admin,
  type BatchPayload,
  createMember,
  createProducer,
  type Fetched,
  isKafkaJS,
  type KafkaMessage,
  type PartitionOffset,
  withAdmin,
} from './client.ts';
import { copyOf, fromCopy, sameAgain, send } from './record.ts';
import { checkKafkaSource, deadLetterTopic, type KafkaSource, retryTopic } from './source.ts';
import { exists } from './topics.ts';

/** Milliseconds between looks at how far the redrive's group has committed. */
const PROGRESS_POLL = 250;

/** By partition, the offsets of the records that are dead now: from `next`, and below `end`. */
type Ranges = Map<number, { next: number; end: number }>;

/**
 * Reads what is in `<topic>.<groupId>.dlq` now and has not been redriven, and removes nothing.
 *
 * @example
 * for await (const { message, reason } of deadLetters(source, { limit: 20 })) console.log(reason);
 */
export async function* deadLetters(
  source: KafkaSource,
  options?: RedriveOptions<KafkaMessage>,
): AsyncGenerator<DeadLetter<KafkaMessage>, void, undefined> {
  checkKafkaSource(source);
  const selection = new Selection(options);
  const ranges = await withAdmin(source.kafka, async (admin) =>
    rangesOf(admin, source, await boundsOf(admin, source)),
  );
  if (!ranges.size) return;
  for await (const { partition, messages } of batchesOf(source, selection.signal)) {
    const range = ranges.get(partition);
    if (!range) continue;
    for (const record of messages) {
      selection.signal?.throwIfAborted();
      const offset = Number(record.offset);
      // After a rebalance, a group that commits nothing starts again.
      if (offset < range.next) continue;
      range.next = offset + 1;
      const letter = letterOf(record, partition);
      if (offset < range.end && (await selection.takes(letter))) yield letter;
      if (!selection.left) return;
    }
    if (range.next >= range.end) ranges.delete(partition);
    if (!ranges.size) return;
  }
}

/**
 * Moves what is in `<topic>.<groupId>.dlq` now back to that group alone, to start again at attempt
 * 1, and gives the count. A dead letter is passed only once its copy is acknowledged. Kafka cannot
 * remove one record, so those that `filter` passes over are written to the end of the topic again.
 */
export async function redrive(
  source: KafkaSource,
  options?: RedriveOptions<KafkaMessage>,
): Promise<number> {
  checkKafkaSource(source);
  const selection = new Selection(options);
  return withAdmin(source.kafka, async (admin) => {
    const bounds = await boundsOf(admin, source);
    if (!bounds.length) return 0;
    const ranges = await rangesOf(admin, source, bounds);
    // It asks the broker, because a redrive that runs elsewhere may be given some of the partitions.
    const isDone = async (): Promise<boolean> => !(await rangesOf(admin, source, bounds)).size;
    const moved = ranges.size ? await move(ranges, source, selection, isDone) : 0;
    const left = await rangesOf(admin, source, bounds);
    const partitions = bounds.map(({ partition, offset }) => ({
      partition,
      offset: `${left.get(partition)?.next ?? offset}`,
    }));
    // An idle group's offsets expire. Where this is refused, they remain the only record.
    await admin.deleteTopicRecords({ topic: deadLetterTopic(source), partitions }).catch(() => {});
    return moved;
  });
}

function letterOf(record: Fetched, partition: number): DeadLetter<KafkaMessage> {
  const { headers } = record;
  return deadLetter(fromCopy(record, partition), headers?.[REASON], headers?.[ATTEMPTS]);
}

/** The group whose offsets say which dead letters have been moved. */
function redriveGroup({ groupId, topic }: KafkaSource): string {
  return `${groupId}.redrive.${topic}`;
}

type Bounds = (PartitionOffset & { low: string })[];

/** The partitions of the dead-letter topic that hold records. */
async function boundsOf(admin: Admin, source: KafkaSource): Promise<Bounds> {
  const topic = deadLetterTopic(source);
  if (!(await exists(admin, topic))) return [];
  return (await admin.fetchTopicOffsets(topic)).filter(({ offset, low }) => offset !== low);
}

/** What is left of `bounds` beyond the offsets that redrives have committed. */
async function rangesOf(admin: Admin, source: KafkaSource, bounds: Bounds): Promise<Ranges> {
  const ranges: Ranges = new Map();
  if (!bounds.length) return ranges;
  const topic = deadLetterTopic(source);
  const partitions = bounds.map(({ partition }) => partition);
  const [committed] = await admin.fetchOffsets({
    groupId: redriveGroup(source),
    topics: [isKafkaJS(source.kafka) ? topic : { topic, partitions }],
  });
  for (const { partition, low, offset } of bounds) {
    const moved = committed?.partitions.find((each) => each.partition === partition)?.offset;
    const next = Math.max(Number(low), Number(moved ?? 0));
    if (next < Number(offset)) ranges.set(partition, { next, end: Number(offset) });
  }
  return ranges;
}

/** The topic from its beginning, a batch at a time, read by a group that leaves no offsets behind. */
async function* batchesOf(
  source: KafkaSource,
  signal: AbortSignal | undefined,
): AsyncGenerator<BatchPayload['batch']> {
  const running = follow(signal);
  const groupId = `${redriveGroup(source)}.${randomUUID()}`;
  const fail = (error: unknown): void => running.abort(error);
  const member = createMember(source.kafka, groupId, source.consumerConfig, fail, false);
  const offered: { batch: BatchPayload['batch']; taken(): void }[] = [];
  let wake: (() => void) | undefined;
  onAbort(running.signal, () => wake?.());
  try {
    await member.connect();
    await member.subscribe([deadLetterTopic(source)]);
    await member.run(1, async ({ batch, resolveOffset }) => {
      const last = batch.messages.at(-1);
      if (running.signal.aborted || !last) return;
      await new Promise<void>((taken) => {
        offered.push({ batch, taken });
        wake?.();
      });
      resolveOffset(last.offset);
    });
    for (;;) {
      running.signal.throwIfAborted();
      const next = offered.shift();
      next?.taken();
      if (next) yield next.batch;
      else {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
    }
  } finally {
    running.abort();
    for (const { taken } of offered) taken();
    await member.disconnect().catch(() => {});
  }
}

async function move(
  ranges: Ranges,
  source: KafkaSource,
  selection: Selection<KafkaMessage>,
  isDone: () => Promise<boolean>,
): Promise<number> {
  const { kafka, consumerConfig } = source;
  const running = follow(selection.signal);
  const fail = (error: unknown): void => running.abort(error);
  const member = createMember(kafka, redriveGroup(source), consumerConfig, fail);
  const producer = createProducer(kafka);
  // The work topic would reach every group. With no due time, a copy here is read at once.
  const target = retryTopic(source, 1000);
  let moved = 0;
  let moving = 0;

  const moveOne = async (record: Fetched, partition: number): Promise<void> => {
    const letter = letterOf(record, partition);
    if (!(await selection.takes(letter))) {
      return send(producer, deadLetterTopic(source), sameAgain(record));
    }
    await withNotesIfTheyFit({}, (notes) => send(producer, target, copyOf(letter.message, notes)));
    moved++;
  };
  const moveBatch = async (payload: BatchPayload): Promise<void> => {
    const { partition, messages } = payload.batch;
    const end = ranges.get(partition)?.end ?? 0;
    for (const record of messages) {
      if (running.signal.aborted) return;
      // Whatever lies beyond the end has died, or been passed over, since this began.
      if (Number(record.offset) >= end || !selection.left) return void payload.pause();
      moving++;
      try {
        await moveOne(record, partition);
        payload.resolveOffset(record.offset);
      } catch (error) {
        return fail(error);
      } finally {
        moving--;
      }
      await payload.heartbeat();
    }
  };
  try {
    await producer.connect();
    await member.connect();
    await member.subscribe([deadLetterTopic(source)]);
    await member.run(ranges.size, moveBatch);
    const polling = { maxAttempts: Infinity, backoff: [PROGRESS_POLL], until: Boolean };
    await execute(
      upkeep(
        () => (!selection.left && !moving) || isDone(),
        () => false,
      ),
      { ...polling, signal: running.signal },
    );
    return moved;
  } finally {
    running.abort();
    // Leaving the group commits what has been moved.
    await member.disconnect().catch(() => {});
    await producer.disconnect().catch(() => {});
  }
}
