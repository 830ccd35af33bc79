import type { Message } from '@aws-sdk/client-sqs';
import { type Consumer, startConsumer } from '../consumer.ts';
import { type ConsumeOptions, type Handler, queuePolicy } from '../options.ts';
import { Worker } from '../worker.ts';
import { checkQueues } from './checks.ts';
import { LONGEST_HIDING } from './lease.ts';
import { Poller } from './poller.ts';
import { checkSqsSource, type SqsSource } from './source.ts';

/**
 * Handles the messages of an SQS queue. One that fails stays invisible for its backoff, and in the
 * end goes to the dead-letter queue. Rejects if either queue is missing.
 *
 * @example
 * const consumer = await consume({ client, queueUrl, deadLetterQueueUrl }, ({ Body }) => ship(Body));
 */
export async function consume(
  source: SqsSource,
  handler: Handler<Message>,
  options?: ConsumeOptions<Message>,
): Promise<Consumer> {
  checkSqsSource(source);
  const policy = queuePolicy(options, LONGEST_HIDING);
  const worker = new Worker(handler, policy);
  return startConsumer(worker, async ({ signal }) => {
    const settings = await checkQueues(source);
    worker.limitAttempts(settings.mostReceives);
    const poller = new Poller(source, worker, settings, signal);
    return () => poller.finished();
  });
}
