import type { Message, MessageAttributeValue } from '@aws-sdk/client-sqs';
import { check, refuse } from '../../retry/rules.ts';
import { withoutScope } from '../../retry/scope.ts';
import { succeedsWithin, within } from '../../retry/within.ts';
import { follow } from '../background.ts';
import { type ConsumeOptions, type Handler, queuePolicy } from '../options.ts';
import { Worker } from '../worker.ts';
import { checkQueues } from './checks.ts';
import { Counts, groupsOf } from './counts.ts';
import { LONGEST_HIDING } from './lease.ts';
import { sendCopy, wholeSeconds } from './messages.ts';
import { receiptsOf } from './receipts.ts';
import { checkSqsSource, type SqsSource } from './source.ts';

/** One message of Lambda's SQS event. `SQSRecord` from @types/aws-lambda is one. */
export interface LambdaRecord {
  messageId: string;
  receiptHandle: string;
  body: string;
  attributes: {
    ApproximateReceiveCount?: string | undefined;
    MessageGroupId?: string | undefined;
  };
  messageAttributes: Record<
    string,
    {
      dataType: string;
      stringValue?: string | undefined;
      /** In base64. */
      binaryValue?: string | undefined;
    }
  >;
  eventSourceARN?: string | undefined;
}

/** A Lambda function's handler. Its answer lists the messages that are to stay in the queue. */
export type LambdaHandler<R = LambdaRecord> = (
  event: { Records: R[] },
  context?: { getRemainingTimeInMillis?(): number },
) => Promise<{ batchItemFailures: { itemIdentifier: string }[] }>;

/** The part of an invocation that is kept for storing waits and dead letters, and its most in milliseconds. */
const RESERVE = 0.25;
const LONGEST_RESERVE = 2000;

/** SQS counts its 12 hours from a receive that may be a whole invocation and batching window ago. */
const LONGEST_WAIT = LONGEST_HIDING - 1_800_000;

/**
 * A handler for Lambda's SQS trigger, with the backoff, dead letters and FIFO order of `consume`.
 * The trigger must have `ReportBatchItemFailures` on, or Lambda deletes the messages that failed.
 *
 * @example
 * export const handler = createLambdaHandler(source, ({ body }) => ship(JSON.parse(body)));
 */
export function createLambdaHandler<R extends LambdaRecord = LambdaRecord>(
  source: SqsSource,
  handler: Handler<R>,
  options?: ConsumeOptions<R>,
): LambdaHandler<R> {
  checkSqsSource(source);
  const { client, queueUrl, deadLetterQueueUrl } = source;
  const policy = queuePolicy(options, LONGEST_WAIT);
  const { clock } = policy;
  const worker = new Worker(handler, policy);
  const receipts = receiptsOf(client, queueUrl, clock);
  const counts = new Counts();
  let isChecked = false;

  async function invoke(records: R[], timeLeft: number): Promise<Set<R>> {
    const reserve = Math.min(timeLeft * RESERVE, LONGEST_RESERVE);
    const deadline = clock.now() + timeLeft - reserve;
    // A handler that began any later would only spend an attempt on being timed out.
    const lastStart = deadline - reserve / 2;
    if (!isChecked) {
      const settings = await within(checkQueues(source), timeLeft - reserve, clock);
      worker.limitAttempts(settings.mostReceives);
      isChecked = true;
    }
    const ending = follow(policy.signal);
    const turn = follow(ending.signal);
    const recordOf = new Map(records.map((record) => [asMessage(record), record]));
    const done = new Set<R>();
    const releases: Promise<void>[] = [];

    const runGroup = async (group: Message[]): Promise<void> => {
      let isBlocked = false;
      for (const [at, message] of group.entries()) {
        const record = recordOf.get(message) as R;
        let hasFailed = false;
        if (!isBlocked && clock.now() < lastStart) {
          await worker.handle({
            ...counts.of(message, at > 0, worker.maxAttempts),
            message: record,
            // Lambda also uses up receives when it is throttled, so a high count shows no crash.
            recounted: 0,
            signal: ending.signal,
            turn: turn.signal,
            deadline: deadline < Infinity ? deadline : undefined,
            acknowledge: () => void done.add(record),
            roundUp: wholeSeconds,
            redeliver(delay) {
              hasFailed = true;
              return receipts.hide(message, delay / 1000);
            },
            deadLetter: (notes) => sendCopy(client, deadLetterQueueUrl, message, notes),
          });
        }
        if (done.has(record)) continue;
        isBlocked = true;
        if (hasFailed) continue;
        counts.skip(message, at > 0);
        // Left hidden, it would block its group for the queue's whole visibility timeout.
        if (at > 0) releases.push(receipts.hide(message, 0).catch(() => {}));
      }
    };
    const running = Promise.all(groupsOf([...recordOf.keys()], queueUrl).map(runGroup)).then(() =>
      Promise.all(releases),
    );
    if (!(await succeedsWithin(running, lastStart - clock.now(), clock))) {
      turn.abort();
      await succeedsWithin(running, deadline + reserve * 0.75 - clock.now(), clock);
    }
    ending.abort(new Error('The invocation is ending'));
    return done;
  }

  return async (event, context) => {
    check("the event's Records", event?.Records, [Array.isArray, 'those of an SQS trigger']);
    const { Records } = event;
    const name = queueUrl.split('/').at(-1);
    const stray = Records.find(({ eventSourceARN: arn }) => arn && !arn.endsWith(`:${name}`));
    if (stray) refuse(`the event is from ${stray.eventSourceARN}, but queueUrl is ${queueUrl}`);
    const timeLeft = context?.getRemainingTimeInMillis?.() ?? Infinity;
    const done = await withoutScope(() => invoke(Records, timeLeft));
    const failed = Records.filter((record) => !done.has(record));
    return { batchItemFailures: failed.map(({ messageId }) => ({ itemIdentifier: messageId })) };
  };
}

function asMessage(record: LambdaRecord): Message {
  const attributes = Object.entries(record.messageAttributes ?? {}).map(
    ([name, { dataType, stringValue, binaryValue }]): [string, MessageAttributeValue] => [
      name,
      {
        DataType: dataType,
        StringValue: stringValue ?? undefined,
        BinaryValue: binaryValue ? Buffer.from(binaryValue, 'base64') : undefined,
      },
    ],
  );
  return {
    MessageId: record.messageId,
    ReceiptHandle: record.receiptHandle,
    Body: record.body,
    Attributes: record.attributes as Message['Attributes'],
    MessageAttributes: Object.fromEntries(attributes),
  };
}
