import { readCount } from '../format.ts';
import { type BatchPayload, type Fetched, withAdmin } from './client.ts';
import type { KafkaSource } from './source.ts';

/** In a committed offset's metadata, before the runs of the record there that began and never ended. */
const UNSETTLED = 'dasi-unsettled=';

interface Mark {
  offset: string;
  runs: number;
}

/** Counts the runs of one batch's records. Its methods never reject. */
export interface Tally {
  /** The earlier runs of `record` that never ended. */
  runsOf(record: Fetched): number;
  begin(record: Fetched): Promise<unknown> | undefined;
  /** The group is done with `record`. */
  end(record: Fetched): Promise<unknown> | undefined;
}

/**
 * Kafka counts no deliveries, so a record that kills the process would come back for ever. A member
 * therefore marks the offset at which it takes a partition up, and its next commit wipes the mark.
 * One that finds a mark commits around each record of that batch, which pins the count on the culprit.
 */
export class Crashes {
  private readonly source: KafkaSource;
  /** Both are since the latest rebalance: the partitions that have moved on, and each topic's marks. */
  private moving = new Set<string>();
  private marks = new Map<string, Promise<Map<number, Mark>>>();

  constructor(source: KafkaSource) {
    this.source = source;
  }

  /** After a rebalance any partition may be one that a member has died on. */
  rejoined(): void {
    this.moving = new Set();
    this.marks = new Map();
  }

  /** Nothing, once the batch's partition has moved on. */
  tally(payload: BatchPayload): Promise<Tally> | undefined {
    const { topic, partition } = payload.batch;
    const { moving, marks } = this;
    const key = `${topic} ${partition}`;
    if (moving.has(key)) return undefined;
    const commit = (offset: string, metadata?: string): Promise<unknown> => {
      // Or the driver, after a gap in the offsets, would commit a lower one over the mark.
      payload.resolveOffset(`${Number(offset) - 1}`);
      const topics = [{ topic, partitions: [{ partition, offset, metadata }] }];
      return payload.commitOffsetsIfNecessary({ topics }).catch(() => {});
    };
    const reading = marks.get(topic) ?? this.read(topic);
    marks.set(topic, reading);

    return reading.then((found) => {
      const mark = found.get(partition);
      const runsOf = ({ offset }: Fetched): number => (offset === mark?.offset ? mark.runs : 0);
      return {
        runsOf,
        begin: (record) =>
          mark || !moving.has(key)
            ? commit(record.offset, `${UNSETTLED}${runsOf(record) + 1}`)
            : undefined,
        end({ offset }) {
          moving.add(key);
          return mark && commit(`${Number(offset) + 1}`);
        },
      };
    });
  }

  /** A failure only leaves a crash uncounted. */
  private async read(topic: string): Promise<Map<number, Mark>> {
    const { kafka, groupId } = this.source;
    const [committed] = await withAdmin(kafka, (admin) =>
      admin.fetchOffsets({ groupId, topics: [topic] }),
    ).catch(() => []);
    const marks = new Map<number, Mark>();
    for (const { partition, offset, metadata } of committed?.partitions ?? []) {
      const runs = metadata?.startsWith(UNSETTLED) && readCount(metadata.slice(UNSETTLED.length));
      if (runs) marks.set(partition, { offset, runs });
    }
    return marks;
  }
}
