import { follow } from './background.ts';
import type { Worker } from './worker.ts';

/** A running consumer. */
export interface Consumer {
  /** Starts no more handlers, lets running ones finish, and disconnects. It never rejects. */
  stop(): Promise<void>;
}

/** Ends a subscription: no more deliveries, then those in hand settle, then it disconnects. */
export type Close = () => Promise<void>;

/**
 * Subscribes a worker to its broker, or cleans up and rejects. `link` is aborted when the consumer
 * stops; the adapter aborts it, with the error, when the subscription breaks.
 */
export type Subscribe = (link: AbortController) => Promise<Close>;

/** Subscribes, and does so again whenever the subscription breaks. Only a first failure rejects. */
export async function startConsumer<M>(worker: Worker<M>, subscribe: Subscribe): Promise<Consumer> {
  worker.policy.signal?.throwIfAborted();
  const stopping = follow(worker.policy.signal);

  async function open(): Promise<{ ended: Promise<unknown>; close: Close }> {
    const link = follow(stopping.signal);
    const ended = new Promise((resolve) => {
      link.signal.addEventListener('abort', () => resolve(link.signal.reason));
    });
    try {
      return { ended, close: await subscribe(link) };
    } catch (error) {
      link.abort(error);
      throw error;
    }
  }

  let subscription = await open().catch((error) => {
    stopping.abort();
    throw error;
  });

  async function stayOpen(): Promise<void> {
    for (;;) {
      const failure = await subscription.ended;
      await subscription.close();
      if (stopping.signal.aborted) return;
      subscription = await worker.background.recover('consume', failure, open, stopping.signal);
    }
  }

  // Reconnecting rejects only because the consumer is stopping.
  const stopped = stayOpen()
    .catch(() => {})
    .then(() => worker.idle());
  return {
    stop() {
      stopping.abort(new Error('The consumer is stopping'));
      return stopped;
    },
  };
}
