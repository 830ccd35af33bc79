export type { Consumer } from './queues/consumer.ts';
export type { DeadLetter, RedriveOptions } from './queues/dead-letters.ts';
export type { ConsumeOptions, Handler } from './queues/options.ts';
export { consume } from './queues/rabbitmq/consume.ts';
export { deadLetters, redrive } from './queues/rabbitmq/dead-letters.ts';
export type { RabbitMQSource } from './queues/rabbitmq/source.ts';
