import { onAbort } from '../retry/abort.ts';
import { withoutScope } from '../retry/scope.ts';
import { succeedsWithin } from '../retry/within.ts';
import { follow } from './background.ts';
import type { Worker } from './worker.ts';

/** A running consumer. */
export interface Consumer {
  /**
   * Starts no more handlers, lets running ones finish, and disconnects. It never rejects. Inside one
   * of the consumer's own handlers it resolves at once, and the rest follows.
   */
  stop(): Promise<void>;
}

/** Ends a subscription: no more deliveries, then those in hand settle, then it disconnects. */
export type Close = () => Promise<void>;

/**
 * Subscribes a worker to its broker, or cleans up and rejects. `link` is aborted when the consumer
 * stops; the adapter aborts it, with the error, when the subscription breaks.
 */
export type Subscribe = (link: AbortController) => Promise<Close>;

interface Subscription {
  /** Gives the reason, as soon as it breaks or the consumer stops. */
  ended: Promise<unknown>;
  closed: Promise<void>;
}

/** A subscription that breaks sooner than this is a failed reconnection, so that the waits grow. */
const STEADY = 10_000;

/** Subscribes, and does so again whenever the subscription breaks. Only a first failure rejects. */
export function startConsumer<M>(worker: Worker<M>, subscribe: Subscribe): Promise<Consumer> {
  // A consumer outlives the attempt or the request in which it is started.
  return withoutScope(() => start(worker, subscribe));
}

async function start<M>(worker: Worker<M>, subscribe: Subscribe): Promise<Consumer> {
  const { background, policy } = worker;
  policy.signal?.throwIfAborted();
  const stopping = follow(policy.signal);

  async function open(): Promise<Subscription> {
    const link = follow(stopping.signal);
    const ended = new Promise((resolve) => onAbort(link.signal, () => resolve(link.signal.reason)));
    const subscribing = subscribe(link);
    const closed = subscribing.then(
      (close) => ended.then(close),
      (error) => link.abort(error),
    );
    // A driver may try to connect for ever, and must not hold up a stop.
    const abandoned = ended.then(async (reason) => {
      await background.finish(() => subscribing);
      throw reason;
    });
    await Promise.race([subscribing, abandoned]);
    return { ended, closed };
  }

  async function reopen(): Promise<Subscription> {
    const next = await open();
    const endedEarly = await succeedsWithin(next.ended, STEADY, background.clock);
    if (!endedEarly) return next;
    await next.closed;
    throw await next.ended;
  }

  async function stayOpen(subscription: Subscription): Promise<void> {
    for (;;) {
      await subscription.closed;
      if (stopping.signal.aborted) return;
      const failure = await subscription.ended;
      subscription = await background.recover('consume', failure, reopen, stopping.signal);
    }
  }

  const first = await open().catch((error) => {
    stopping.abort(error);
    throw stopping.signal.reason;
  });
  // Reconnecting rejects only because the consumer is stopping.
  const stopped = stayOpen(first)
    .catch(() => {})
    .then(() => worker.idle());
  return {
    stop() {
      stopping.abort(new Error('The consumer is stopping'));
      // The consumer is waiting for that callback, which cannot also wait for it.
      return worker.caller.isCalling ? Promise.resolve() : stopped;
    },
  };
}
