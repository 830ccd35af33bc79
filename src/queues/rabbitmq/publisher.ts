import type { ChannelModel, ConfirmChannel, Message } from 'amqplib';
import { notStored } from '../copying.ts';
import type { Notes } from '../format.ts';
import { copyOf } from './message.ts';
import { declare, type Target } from './topology.ts';

/** Publishes copies on a channel of its own, so that a refusal leaves the deliveries in hand. */
export class Publisher {
  private readonly connection: ChannelModel;
  private readonly user: string | undefined;
  private opening: Promise<ConfirmChannel> | undefined;
  /** Why the broker last closed the channel. A publish is told only that it closed. */
  private refusal: unknown;
  /** By name, the queues that are believed to exist. */
  private readonly declared = new Map<string, Promise<void>>();

  constructor(connection: ChannelModel, user: string | undefined) {
    this.connection = connection;
    this.user = user;
  }

  /** Resolves once the broker has confirmed that `target` holds a copy of `message`. */
  async copy(message: Message, target: Target, notes?: Notes): Promise<void> {
    const { name } = target;
    const declaration = this.declared.get(name) ?? this.declare(target);
    try {
      await declaration;
      this.opening ??= this.open();
      const channel = await this.opening;
      await new Promise<void>((resolve, reject) => {
        channel.sendToQueue(name, message.content, copyOf(message, this.user, notes), (error) =>
          error ? reject(this.refusal ?? error) : resolve(),
        );
      });
      // The broker confirms what it could not route as well, but only after returning it.
      if (this.declared.get(name) !== declaration) throw new Error('there is no such queue');
    } catch (cause) {
      // amqplib encodes headers in a buffer of 64 kB.
      throw notStored(`queue ${name}`, cause, cause instanceof RangeError);
    }
  }

  private declare(target: Target): Promise<void> {
    const declaration = declare(this.connection, target);
    this.declared.set(target.name, declaration);
    declaration.catch(() => this.declared.delete(target.name));
    return declaration;
  }

  private async open(): Promise<ConfirmChannel> {
    const channel = await this.connection.createConfirmChannel().catch((error) => {
      this.opening = undefined;
      throw error;
    });
    this.refusal = undefined;
    channel.on('return', ({ fields }: Message) => this.declared.delete(fields.routingKey));
    channel.on('error', (error) => {
      this.refusal = error;
    });
    channel.on('close', () => {
      this.opening = undefined;
    });
    return channel;
  }
}
