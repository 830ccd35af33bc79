import { setTimeout as sleep } from 'node:timers/promises';
import { DeleteMessageCommand, type Message, ReceiveMessageCommand } from '@aws-sdk/client-sqs';
import type { sqsQueue } from './sqs.ts';

/**
 * The emulator gives one message of a FIFO group at a time, and SQS as many as fit. This takes over
 * the queue's messages, and answers its client's receives, deletes and visibility changes as SQS does.
 */
export async function batchLikeSqs(queue: ReturnType<typeof sqsQueue>) {
  const { client, queueUrl: QueueUrl } = await queue.source();
  const held: { message: Message; receives: number; hiddenUntil: number }[] = [];
  const all = { MessageAttributeNames: ['All'], MessageSystemAttributeNames: ['All' as const] };
  for (let left = await queue.remaining(); left; left--) {
    const [message] = (await client.send(new ReceiveMessageCommand({ QueueUrl, ...all }))).Messages;
    await client.send(new DeleteMessageCommand({ QueueUrl, ReceiptHandle: message.ReceiptHandle }));
    held.push({ message, receives: 0, hiddenUntil: 0 });
  }
  const at = ({ ReceiptHandle }) =>
    held.findIndex(({ message }) => message.ReceiptHandle === ReceiptHandle);
  const groupOf = ({ message }) => message.Attributes.MessageGroupId;
  const state = { batches: 0, held };
  const answers = {
    async ReceiveMessageCommand({ MaxNumberOfMessages }) {
      await sleep(10);
      const locked = held.filter(({ hiddenUntil }) => hiddenUntil > Date.now()).map(groupOf);
      const batch = held
        .filter((each) => !locked.includes(groupOf(each)))
        .slice(0, MaxNumberOfMessages);
      if (batch.length) state.batches++;
      const Messages = batch.map((each) => {
        each.hiddenUntil = Infinity;
        const ApproximateReceiveCount = `${++each.receives}`;
        return {
          ...each.message,
          Attributes: { ...each.message.Attributes, ApproximateReceiveCount },
        };
      });
      return { Messages };
    },
    DeleteMessageCommand: (entry) => void held.splice(at(entry), 1),
    DeleteMessageBatchCommand: ({ Entries }) => void Entries.map(answers.DeleteMessageCommand),
    ChangeMessageVisibilityBatchCommand({ Entries }) {
      for (const entry of Entries)
        held[at(entry)].hiddenUntil = Date.now() + entry.VisibilityTimeout * 1000;
    },
  };
  client.middlewareStack.add(
    (next, { commandName }) =>
      async (args) =>
        commandName in answers && args.input.QueueUrl === QueueUrl
          ? { output: (await answers[commandName](args.input)) ?? {}, response: {} }
          : next(args),
    { step: 'initialize' },
  );
  return state;
}
