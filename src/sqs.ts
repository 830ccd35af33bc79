export type { Consumer } from './queues/consumer.ts';
export type { DeadLetter, RedriveOptions } from './queues/dead-letters.ts';
export type { ConsumeOptions, Handler } from './queues/options.ts';
export { consume } from './queues/sqs/consume.ts';
export { deadLetters, redrive } from './queues/sqs/dead-letters.ts';
export { createLambdaHandler, type LambdaHandler, type LambdaRecord } from './queues/sqs/lambda.ts';
export type { SqsSource } from './queues/sqs/source.ts';
