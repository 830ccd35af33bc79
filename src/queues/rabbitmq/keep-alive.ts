import type { ChannelModel } from 'amqplib';
import { onAbort } from '../../retry/abort.ts';
import type { Clock } from '../../retry/clock.ts';
import { deadLetterName, LONGEST_RUNG, retryName, rungFor } from '../format.ts';
import { quiet } from './source.ts';
import { onSpareChannel } from './topology.ts';

/** Subscribes without being sent anything. RabbitMQ 4 has dropped it. */
export const NO_CREDIT = {
  'x-credit': { credit: { '!': 'long', value: 0 }, drain: false },
} as const;

/** Milliseconds between declarations, where those are all that can be done. */
const RENEWAL = 10_000;

/** Keeps dasi's queues in use, because a policy with `expires` deletes the others, messages and all. */
export class KeepAlive {
  private readonly connection: ChannelModel;
  private readonly clock: Clock;
  private readonly signal: AbortSignal;
  private readonly kept = new Set<string>();
  private cancelTimer: (() => void) | undefined;

  constructor(connection: ChannelModel, clock: Clock, signal: AbortSignal) {
    this.connection = connection;
    this.clock = clock;
    this.signal = signal;
    onAbort(signal, () => this.cancelTimer?.());
  }

  /** Adds the queues in which an earlier consumer may have left messages. */
  addExisting(queue: string, maxDelay: number): void {
    const names = [deadLetterName(queue)];
    const top = rungFor(Math.min(maxDelay, LONGEST_RUNG));
    for (let rung = 1000; rung <= top; rung *= 2) names.push(retryName(queue, rung));
    for (const name of names) this.add(name);
  }

  /** Never rejects: the queue may not exist, or not be this user's to read. */
  async add(name: string): Promise<void> {
    if (this.kept.has(name)) return;
    this.kept.add(name);
    const { version } = this.connection.connection.serverProperties;
    await (version.startsWith('3.') ? this.subscribe(name) : this.renew(name)).catch(() =>
      this.kept.delete(name),
    );
  }

  /** On RabbitMQ 3 a declaration does not count as a use of a quorum queue. */
  private async subscribe(name: string): Promise<void> {
    const channel = quiet(await this.connection.createChannel());
    await channel.prefetch(1);
    // The queue has been deleted; or it has sent a message after all, which closing gives back.
    const leave = (): void => {
      this.kept.delete(name);
      channel.close().catch(() => {});
    };
    await channel.consume(name, leave, { arguments: NO_CREDIT, consumerTag: 'dasi-keep-alive' });
  }

  private async renew(name: string): Promise<void> {
    await onSpareChannel(this.connection, (channel) => channel.checkQueue(name));
    if (this.signal.aborted) return;
    this.cancelTimer ??= this.clock.schedule(() => {
      const names = [...this.kept];
      this.cancelTimer = undefined;
      this.kept.clear();
      for (const each of names) this.add(each);
    }, RENEWAL);
  }
}
