import type { SQSClient } from '@aws-sdk/client-sqs';
import { FUNCTION, refuse } from '../../retry/rules.ts';
import { STEP_TIMEOUT } from '../background.ts';
import { checkSource, NAME } from '../options.ts';

/** An SQS queue and its dead-letter queue. Both must exist. */
export interface SqsSource {
  /** It stays the caller's: dasi never destroys it. */
  client: SQSClient;
  queueUrl: string;
  /** FIFO if the work queue is, and otherwise not. */
  deadLetterQueueUrl: string;
}

/** The most messages or entries in one request. */
export const BATCH = 10;

export function checkSqsSource(source: SqsSource): void {
  checkSource(source, {
    client: [(client) => FUNCTION[0]((client as SQSClient | undefined)?.send), 'an SQSClient'],
    queueUrl: NAME,
    deadLetterQueueUrl: NAME,
  });
  const { queueUrl, deadLetterQueueUrl } = source;
  if (queueUrl === deadLetterQueueUrl) refuse('deadLetterQueueUrl must differ from queueUrl');
  if (isFifo(queueUrl) !== isFifo(deadLetterQueueUrl)) {
    refuse('queueUrl and deadLetterQueueUrl must both be FIFO queues, or neither');
  }
}

export function isFifo(queueUrl: string): boolean {
  return queueUrl.endsWith('.fifo');
}

/** Options for `client.send`, which by default waits for an answer for ever. */
export function timeLimit(): { abortSignal: AbortSignal } {
  return { abortSignal: AbortSignal.timeout(STEP_TIMEOUT) };
}
