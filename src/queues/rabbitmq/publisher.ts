import type { ChannelModel, ConfirmChannel, Message } from 'amqplib';
import { notStored } from '../copying.ts';
import type { Notes } from '../format.ts';
import { copyOf, frameSize } from './message.ts';
import { declare, type Target } from './topology.ts';

/** Bytes of headers that the broker may add to a copy, besides the names of queues. */
const ADDED_ON_DELIVERY = 64;
const ADDED_ON_EXPIRY = 512;

/** amqplib encodes headers in a buffer of so many bytes, and 0.10 cuts them off there in silence. */
const ENCODER_BUFFER = 65_536;

/** Publishes copies on a channel of its own, so that a refusal leaves the deliveries in hand. */
export class Publisher {
  private readonly connection: ChannelModel;
  private readonly user: string | undefined;
  private opening: Promise<ConfirmChannel> | undefined;
  /** Why the broker last closed the channel. A publish is told only that it closed. */
  private refusal: unknown;
  /** By name, the queues that are believed to exist. */
  private readonly declared = new Map<string, Promise<void>>();

  private readonly onDeclared: ((name: string) => void) | undefined;

  constructor(
    connection: ChannelModel,
    user: string | undefined,
    onDeclared?: (name: string) => void,
  ) {
    this.onDeclared = onDeclared;
    this.connection = connection;
    this.user = user;
  }

  /** Resolves once the broker has confirmed that `target` holds a copy of `message`. */
  async copy(message: Message, target: Target, notes?: Notes): Promise<void> {
    const { name } = target;
    const declaration = this.declared.get(name) ?? this.declare(target);
    try {
      await declaration;
      const properties = copyOf(message, this.user, notes);
      if (notes) this.checkSize(properties, target);
      this.opening ??= this.open();
      const channel = await this.opening;
      await new Promise<void>((resolve, reject) => {
        channel.sendToQueue(name, message.content, properties, (error) =>
          error ? reject(this.refusal ?? error) : resolve(),
        );
      });
      // The broker confirms what it could not route as well, but only after returning it.
      if (this.declared.get(name) !== declaration) throw new Error('there is no such queue');
    } catch (cause) {
      throw notStored(`queue ${name}`, cause, cause instanceof RangeError);
    }
  }

  /** Properties travel in one frame, and one that is too large costs the whole connection. */
  private checkSize(properties: object, { name, arguments: settings }: Target): void {
    const { frameMax = Infinity } = this.connection.connection as { frameMax?: number };
    const added = settings?.['x-message-ttl']
      ? ADDED_ON_EXPIRY + 4 * Buffer.byteLength(name)
      : ADDED_ON_DELIVERY;
    const room = Math.min(frameMax - added, ENCODER_BUFFER);
    if (frameSize(properties) > room)
      throw new RangeError(`the headers do not fit in ${room} bytes`);
  }

  private declare(target: Target): Promise<void> {
    const declaration = declare(this.connection, target);
    this.declared.set(target.name, declaration);
    declaration.then(
      () => this.onDeclared?.(target.name),
      () => this.declared.delete(target.name),
    );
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
