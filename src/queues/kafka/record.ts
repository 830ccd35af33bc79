import { deepCopy, notStored } from '../copying.ts';
import { type Notes, omit, readCount } from '../format.ts';
import {
  type Fetched,
  isTooLarge,
  type KafkaMessage,
  type Outgoing,
  type Producer,
} from './client.ts';

const PARTITION = 'dasi-partition';
const OFFSET = 'dasi-offset';
const TIMESTAMP = 'dasi-timestamp';

/** A record of the work topic. Any header of dasi's on it belongs to some other group. */
export function fromWorkTopic(record: Fetched, partition: number): KafkaMessage {
  // `partition` comes first because adding a property after a spread is slow.
  return { partition, ...record };
}

/** A record of one of dasi's topics, as it was in the work topic. */
export function fromCopy(record: Fetched, partition: number): KafkaMessage {
  const { headers = {} } = record;
  return {
    ...record,
    headers: omit(headers),
    partition: readCount(headers[PARTITION]) ?? partition,
    offset: `${readCount(headers[OFFSET]) ?? record.offset}`,
    timestamp: `${readCount(headers[TIMESTAMP]) ?? record.timestamp}`,
  };
}

/** The handler's own copy. The driver's other fields are not stored, and slow to copy. */
export function forHandler(message: KafkaMessage): KafkaMessage {
  const { key, value, headers } = message;
  return { ...message, key: deepCopy(key), value: deepCopy(value), headers: deepCopy(headers) };
}

/**
 * A copy of `message`; without `notes`, with no header of dasi's. It has no timestamp of its own,
 * because with an old one retention could delete it at once.
 */
export function copyOf(message: KafkaMessage, notes?: Notes): Outgoing {
  const { key, value, partition, offset, timestamp } = message;
  const origin = notes && { [PARTITION]: `${partition}`, [OFFSET]: offset, [TIMESTAMP]: timestamp };
  return { key, value, headers: { ...writable(omit(message.headers ?? {})), ...origin, ...notes } };
}

/** A record as it was read, with dasi's headers too. */
export function sameAgain({ key, value, headers = {} }: Fetched): Outgoing {
  return { key, value, headers: writable(headers) };
}

function writable(headers: NonNullable<Outgoing['headers']>): Outgoing['headers'] {
  const entries = Object.entries(headers).map(([name, values]) => [
    name,
    // kafkajs reads a null value that it cannot write, and gives a header named like a member of
    // `Object` that member as an extra value.
    [values]
      .flat()
      .map((each) => each ?? '')
      .filter((each) => typeof each === 'string' || Buffer.isBuffer(each)),
  ]);
  return Object.fromEntries(entries);
}

/** Resolves once the broker has acknowledged `message`. */
export async function send(producer: Producer, topic: string, message: Outgoing): Promise<void> {
  try {
    await producer.send({ topic, messages: [message] });
  } catch (cause) {
    throw notStored(`topic ${topic}`, cause, isTooLarge(cause));
  }
}
