import {
  type Message,
  type MessageAttributeValue,
  ReceiveMessageCommand,
  type ReceiveMessageRequest,
  SendMessageCommand,
  type SQSClient,
} from '@aws-sdk/client-sqs';
import { notStored } from '../copying.ts';
import { type Notes, omit } from '../format.ts';
import { isFifo, timeLimit } from './source.ts';

const MOST_ATTRIBUTES = 10;

/**
 * Seconds that a receive waits. It is always left to finish, because SQS may hand messages to a
 * request that was abandoned, and count that as an attempt. So this also bounds the wait to stop.
 */
const LONG_POLL = 2;

export async function receive(client: SQSClient, what: ReceiveMessageRequest): Promise<Message[]> {
  const command = new ReceiveMessageCommand({
    ...what,
    WaitTimeSeconds: LONG_POLL,
    MessageAttributeNames: ['All'],
    MessageSystemAttributeNames: ['All'],
  });
  return (await client.send(command, timeLimit())).Messages ?? [];
}

/** The wait that SQS can keep in place of `delay`. */
export function wholeSeconds(delay: number): number {
  return Math.ceil(delay / 1000) * 1000;
}

/** Sends a copy of `message`, with as many of `notes` as there are attributes to spare. */
export async function sendCopy(
  client: SQSClient,
  queueUrl: string,
  message: Message,
  notes: Notes = {},
): Promise<void> {
  const { MessageGroupId, AWSTraceHeader } = message.Attributes ?? {};
  const own = Object.entries(omit(message.MessageAttributes ?? {})).map(
    // A received attribute can carry empty lists, which may not be sent.
    ([name, { DataType, StringValue, BinaryValue }]) =>
      [name, { DataType, StringValue, BinaryValue }] as const,
  );
  const added = Object.entries(notes).map(([name, note]) => [name, text(note)] as const);
  const command = new SendMessageCommand({
    QueueUrl: queueUrl,
    MessageBody: message.Body,
    MessageAttributes: Object.fromEntries([...own, ...added].slice(0, MOST_ATTRIBUTES)),
    MessageSystemAttributes: AWSTraceHeader ? { AWSTraceHeader: text(AWSTraceHeader) } : undefined,
    MessageGroupId,
    // With its first deduplication id, a copy would be accepted and then never delivered.
    MessageDeduplicationId: isFifo(queueUrl) ? message.MessageId : undefined,
  });
  try {
    await client.send(command, timeLimit());
  } catch (cause) {
    // This is how SQS words a message above the queue's size limit.
    throw notStored(
      `queue ${queueUrl}`,
      cause,
      /InvalidParameterValue/.test((cause as Error).name),
    );
  }
}

function text(StringValue: string): MessageAttributeValue {
  return { DataType: 'String', StringValue };
}
