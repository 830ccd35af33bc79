export type { Consumer } from './queues/consumer.ts';
export type { KafkaClient, KafkaMessage } from './queues/kafka/client.ts';
export { consume } from './queues/kafka/consume.ts';
export { redrive } from './queues/kafka/redrive.ts';
export type { KafkaSource } from './queues/kafka/source.ts';
export type { ConsumeOptions, Handler, RedriveOptions } from './queues/options.ts';
