import { GetQueueAttributesCommand, type SQSClient } from '@aws-sdk/client-sqs';
import { couldNot } from '../background.ts';
import { type SqsSource, timeLimit } from './source.ts';

/** SQS's own default, in seconds. It stands in for 0, with which no message could be held. */
const DEFAULT_VISIBILITY = 30;

const MISSING = /QueueDoesNotExist|NonExistentQueue/;

/** What a consumer needs to know of its queue. */
export interface QueueSettings {
  /** In seconds. */
  visibility: number;
  hasRedrivePolicy: boolean;
  /**
   * The receives after which the queue's own redrive policy would move a message to our dead-letter
   * queue. Giving up there first comes to the same, but records the reason and tells `onGiveUp`.
   */
  mostReceives: number;
}

export async function attributesOf(
  client: SQSClient,
  QueueUrl: string,
  onResponse?: (response: unknown) => void,
): Promise<Partial<Record<string, string>>> {
  const command = new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ['All'] });
  command.middlewareStack.add((next) => async (input) => {
    const result = await next(input);
    onResponse?.(result.response);
    return result;
  });
  try {
    return (await client.send(command, timeLimit())).Attributes ?? {};
  } catch (error) {
    const { name } = error as Error;
    const cure = MISSING.test(name)
      ? "Create it, or check its URL and the client's region"
      : /AccessDenied/.test(name) && 'This role needs sqs:GetQueueAttributes on it';
    // With the SDK's name it is still classified, and caught, as what it is.
    throw cure
      ? Object.assign(couldNot(`use the queue ${QueueUrl}`, error, cure), { name })
      : error;
  }
}

/** Rejects if either queue is missing. */
export async function checkQueues(source: SqsSource): Promise<QueueSettings> {
  const { client, queueUrl, deadLetterQueueUrl } = source;
  const { VisibilityTimeout, RedrivePolicy } = await attributesOf(client, queueUrl);
  // A consumer needs no right to look at this one.
  await attributesOf(client, deadLetterQueueUrl).catch((error) => {
    if (MISSING.test(error.name)) throw error;
  });
  const { deadLetterTargetArn = '', maxReceiveCount } = JSON.parse(RedrivePolicy || '{}');
  const isOurs = deadLetterTargetArn.endsWith(`:${deadLetterQueueUrl.split('/').at(-1)}`);
  return {
    visibility: Number(VisibilityTimeout) || DEFAULT_VISIBILITY,
    hasRedrivePolicy: !!RedrivePolicy,
    mostReceives: (isOurs && Number(maxReceiveCount)) || Infinity,
  };
}
