import { GetQueueAttributesCommand, type Message } from '@aws-sdk/client-sqs';
import { type Consumer, startConsumer } from '../consumer.ts';
import { type ConsumeOptions, type Handler, queuePolicy } from '../options.ts';
import { Worker } from '../worker.ts';
import { LONGEST_HIDING } from './lease.ts';
import { Poller } from './poller.ts';
import { checkSqsSource, type SqsSource, timeLimit } from './source.ts';

/** SQS's own default, in seconds. It stands in for 0, with which no message could be held. */
const DEFAULT_VISIBILITY = 30;

/**
 * Handles the messages of an SQS queue. One that fails stays invisible for its backoff, and in the
 * end goes to the dead-letter queue. Rejects if it cannot read the queue's attributes.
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
    const command = new GetQueueAttributesCommand({
      QueueUrl: source.queueUrl,
      AttributeNames: ['VisibilityTimeout', 'RedrivePolicy'],
    });
    const { Attributes = {} } = await source.client.send(command, timeLimit());
    const mostReceives = receiveLimit(Attributes.RedrivePolicy, source.deadLetterQueueUrl);
    worker.limitAttempts(mostReceives);
    const visibility = Number(Attributes.VisibilityTimeout) || DEFAULT_VISIBILITY;
    const poller = new Poller(source, worker, visibility, signal);
    return () => poller.finished();
  });
}

/**
 * The receives after which the queue's own redrive policy would move a message to our dead-letter
 * queue. Giving up there first comes to the same, but records the reason and tells `onGiveUp`.
 */
function receiveLimit(redrivePolicy: string | undefined, deadLetterQueueUrl: string): number {
  const { deadLetterTargetArn = '', maxReceiveCount } = JSON.parse(redrivePolicy || '{}');
  const isOurs = deadLetterTargetArn.endsWith(`:${deadLetterQueueUrl.split('/').at(-1)}`);
  return (isOurs && Number(maxReceiveCount)) || Infinity;
}
