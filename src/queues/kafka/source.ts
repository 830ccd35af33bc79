import { FUNCTION, OBJECT, type Rule, refuse } from '../../retry/rules.ts';
import { deadLetterName, retryName } from '../format.ts';
import { checkSource } from '../options.ts';
import type { KafkaClient } from './client.ts';

/** A Kafka topic, as one consumer group reads it. */
export interface KafkaSource {
  kafka: KafkaClient;
  topic: string;
  /** It becomes part of topic names, so only letters, digits, `.`, `_` and `-` are allowed. */
  groupId: string;
  /**
   * Settings for the driver's consumer, under kafkajs's names, such as `sessionTimeout`.
   * @default the driver's, but `maxWaitTimeInMs` is 500
   */
  consumerConfig?: Record<string, unknown> | undefined;
}

/** The longest wait that has a topic, in milliseconds. A longer one goes through several. */
export const TOP_RUNG = 1_024_000;

const LONGEST_TOPIC = 249;

const TOPIC_PART: Rule = [
  (value) => typeof value === 'string' && /^[\w.-]+$/.test(value),
  'a name made of letters, digits, ".", "_" and "-"',
];

export function checkKafkaSource(source: KafkaSource): void {
  checkSource(
    source,
    {
      kafka: [(kafka) => FUNCTION[0]((kafka as KafkaClient | undefined)?.consumer), 'a Kafka'],
      topic: TOPIC_PART,
      groupId: TOPIC_PART,
    },
    { consumerConfig: OBJECT },
  );
  if (retryTopic(source, TOP_RUNG).length > LONGEST_TOPIC) {
    refuse(`topic and groupId are too long: ${retryTopic(source, TOP_RUNG)} is no legal topic`);
  }
}

export function retryTopic({ topic, groupId }: KafkaSource, rung: number): string {
  return retryName(`${topic}.${groupId}`, rung);
}

export function deadLetterTopic({ topic, groupId }: KafkaSource): string {
  return deadLetterName(`${topic}.${groupId}`);
}

/**
 * Each retry topic and its wait. They are the same whatever the options, so that a change of
 * schedule strands no message and all members of a group subscribe alike.
 */
export function ladderOf(source: KafkaSource): Map<string, number> {
  const ladder = new Map<string, number>();
  for (let rung = 1000; rung <= TOP_RUNG; rung *= 2) ladder.set(retryTopic(source, rung), rung);
  return ladder;
}
