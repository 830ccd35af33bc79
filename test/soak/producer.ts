import { setTimeout as sleep } from 'node:timers/promises';
import { type ChannelModel, type ConfirmChannel, connect } from 'amqplib';
import { waitFor } from '../support/process.ts';
import type { Order, Settings } from './service.ts';

export const ACCOUNTS = 8;
const INTERVAL = 40;

/** Publishes orders with plain amqplib, each until the broker has confirmed it. */
export class Producer {
  readonly orders: Order[] = [];
  readonly #source: Settings['source'];
  #connection: ChannelModel | undefined;
  #channel: ConfirmChannel | undefined;

  constructor(source: Settings['source']) {
    this.#source = source;
  }

  /** Keeps orders flowing for as long as `work` takes. */
  async during<T>(work: () => Promise<T>): Promise<T> {
    let flowing = true;
    const flow = async (): Promise<void> => {
      while (flowing) await Promise.all([this.publish(), sleep(INTERVAL)]);
    };
    const [result] = await Promise.all([work().finally(() => (flowing = false)), flow()]);
    await this.#connection?.close();
    return result;
  }

  async publish(): Promise<void> {
    const id = this.orders.length;
    const order = { id, account: id % ACCOUNTS, amount: 1 + (id % 97) };
    const send = async (): Promise<boolean> => {
      const channel = this.#channel ?? (await this.#open());
      channel.sendToQueue(this.#source.queue, Buffer.from(JSON.stringify(order)), {
        persistent: true,
      });
      await channel.waitForConfirms();
      return true;
    };
    await waitFor(`order ${id} to be confirmed`, send, 240_000);
    this.orders.push(order);
  }

  async #open(): Promise<ConfirmChannel> {
    this.#connection = (await connect(this.#source.url)).on('error', () => {});
    const channel = await this.#connection.createConfirmChannel();
    channel.on('error', () => {}).on('close', () => (this.#channel = undefined));
    await channel.assertQueue(this.#source.queue, { arguments: { 'x-queue-type': 'quorum' } });
    this.#channel = channel;
    return channel;
  }
}
