export type { Consumer } from './queues/consumer.ts';
export type { DeadLetter, RedriveOptions } from './queues/dead-letters.ts';
export type { KafkaClient, KafkaMessage } from './queues/kafka/client.ts';
export { consume } from './queues/kafka/consume.ts';
export { deadLetters, redrive } from './queues/kafka/dead-letters.ts';
export type { KafkaSource } from './queues/kafka/source.ts';
export type { ConsumeOptions, Handler } from './queues/options.ts';
