export type { Consumer } from './queues/consumer.ts';
export type { ConsumeOptions, Handler, RedriveOptions } from './queues/options.ts';
export { consume } from './queues/rabbitmq/consume.ts';
export { redrive } from './queues/rabbitmq/redrive.ts';
export type { RabbitMQSource } from './queues/rabbitmq/source.ts';
