export type { Consumer } from './queues/consumer.ts';
export type { ConsumeOptions, Handler, RedriveOptions } from './queues/options.ts';
export { consume } from './queues/sqs/consume.ts';
export { redrive } from './queues/sqs/redrive.ts';
export type { SqsSource } from './queues/sqs/source.ts';
