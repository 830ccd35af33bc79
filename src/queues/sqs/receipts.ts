import {
  type BatchResultErrorEntry,
  ChangeMessageVisibilityBatchCommand,
  DeleteMessageBatchCommand,
  type Message,
  type SQSClient,
} from '@aws-sdk/client-sqs';
import type { Clock } from '../../retry/clock.ts';
import { permanent } from '../../retry/errors.ts';
import { BATCH, isFifo, timeLimit } from './source.ts';

/** Milliseconds that an entry waits for others to share its request. */
const LINGER = 10;

interface Entry {
  Id: string;
  ReceiptHandle: string | undefined;
  VisibilityTimeout: number | undefined;
}

type Send = (entries: Entry[]) => Promise<{ Failed?: BatchResultErrorEntry[] | undefined }>;

/** Adds an entry to a batch, and gives that entry's own outcome. */
type Add = (message: Message, seconds?: number) => Promise<void>;

/** What can be done with a received message. Calls made together share a request. */
export interface Receipts {
  remove(message: Message): Promise<void>;
  /** Makes it visible again `seconds` from now. */
  hide(message: Message, seconds: number): Promise<void>;
}

export function receiptsOf(client: SQSClient, QueueUrl: string, clock: Clock): Receipts {
  // The rest of a FIFO group is waiting on each entry.
  const linger = isFifo(QueueUrl) ? 0 : LINGER;
  return {
    remove: batching(clock, linger, (Entries) =>
      client.send(new DeleteMessageBatchCommand({ QueueUrl, Entries }), timeLimit()),
    ),
    hide: batching(clock, linger, (Entries) =>
      client.send(new ChangeMessageVisibilityBatchCommand({ QueueUrl, Entries }), timeLimit()),
    ),
  };
}

function batching(clock: Clock, linger: number, send: Send): Add {
  let open: { entries: Entry[]; result: ReturnType<Send>; flush(): void } | undefined;

  function begin(): NonNullable<typeof open> {
    const entries: Entry[] = [];
    let flush!: () => void;
    const result = new Promise<void>((resolve) => {
      flush = () => {
        open = undefined;
        cancel();
        resolve();
      };
      const cancel = clock.schedule(flush, linger);
    }).then(() => send(entries));
    return { entries, result, flush };
  }

  return async ({ ReceiptHandle }, VisibilityTimeout) => {
    open ??= begin();
    const { entries, result, flush } = open;
    const Id = `${entries.length}`;
    if (entries.push({ Id, ReceiptHandle, VisibilityTimeout }) === BATCH) flush();
    // A request can succeed while some of its entries fail.
    const failure = (await result).Failed?.find((entry) => entry.Id === Id);
    if (!failure) return;
    const error = new Error(`${failure.Code}: ${failure.Message}`);
    throw failure.SenderFault ? permanent(error) : error;
  };
}
