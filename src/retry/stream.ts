import { diagnose } from '../classify/classify.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import { isObject } from '../classify/foreign.ts';
import { wasNeverSent } from '../classify/socket.ts';
import { statusOf } from '../classify/status.ts';
import { linkSignals } from './abort.ts';
import type { Adapter } from './adapter.ts';
import type { Attempt } from './attempt.ts';
import { execute } from './loop.ts';
import type { AttemptContext, RetryOptions } from './options.ts';
import { DEFAULT_POLICY, type Policy, RETRY_RULES, resolvePolicy } from './policy.ts';
import { BOOLEAN, check, FUNCTION, type Rules, without } from './rules.ts';

/** What a stream's source is given each time it is opened. `signal` aborts when it is closed. */
export interface StreamContext<T> extends AttemptContext {
  /** The last item delivered, to resume after; `undefined` before the first. */
  readonly last: T | undefined;
}

/** Opens the source of a stream, or opens it again. */
type OpenStream<T> = (
  context: StreamContext<T>,
) => AsyncIterable<T> | PromiseLike<AsyncIterable<T>>;

/** `attemptTimeout` limits the wait for each item, and `totalTimeout` the whole stream. */
export interface StreamOptions extends Omit<RetryOptions, 'cost' | 'until' | 'fallback'> {
  /**
   * Whether a source that is opened again goes on after the items already delivered. If not, a
   * failure after the first item gives up as `'unsafe'`, so that none is repeated.
   * @default true if the opener has read `last`
   */
  resumes?: boolean | undefined;
}

type StreamPolicy = Policy & Pick<StreamOptions, 'resumes'>;

const STREAM_RULES: Rules = /* @__PURE__ */ (() => ({
  ...without(RETRY_RULES, 'cost', 'until', 'fallback'),
  resumes: BOOLEAN,
}))();

/** A connection that lasts this many milliseconds was a good one. Proxies cut idle ones after 30 to 60 s. */
const LONG_LIVED = 25_000;

/** Ends the call for an item without one, so that the next call counts its attempts from 1. */
const START_OVER = Symbol();

/**
 * Yields the items of a source, and reopens it when it fails. Each item delivered resets the
 * attempt count. Leaving the loop closes the source.
 *
 * @example
 * for await (const event of retryStream<Event>(({ last, signal }) => follow(last?.id, signal))) {}
 */
export function retryStream<T>(
  open: OpenStream<T>,
  options?: StreamOptions,
): AsyncGenerator<T, void, undefined> {
  check('the source', open, FUNCTION);
  return deliver(open, resolvePolicy<StreamPolicy>(DEFAULT_POLICY, options, STREAM_RULES));
}

/** Fetching each item is one call of the retry loop, which is how progress resets the count. */
async function* deliver<T>(
  open: OpenStream<T>,
  policy: StreamPolicy,
): AsyncGenerator<T, void, undefined> {
  const { signal, totalTimeout, clock } = policy;
  const deadline = totalTimeout && clock.now() + totalTimeout;
  const reader = new Reader(open, policy);
  const unlink = linkSignals([signal], (reason) => reader.source?.controller.abort(reason));
  try {
    for (;;) {
      const result = await (deadline
        ? readBefore(deadline, reader, policy)
        : execute(reader, policy));
      if (result === START_OVER) continue;
      if (result.done) return;
      reader.delivered = result;
      yield result.value;
    }
  } finally {
    unlink();
    await reader.source?.close();
  }
}

function readBefore<R>(deadline: number, reader: Adapter<R>, policy: Policy): Promise<R> {
  const left = deadline - policy.clock.now();
  // Past the deadline even a ready item is too late, so the timeout is left nothing to race.
  const task = left > 0 ? reader : () => new Promise<R>(() => {});
  return execute(task, { ...policy, totalTimeout: Math.max(left, Number.MIN_VALUE) });
}

type Read<T> = IteratorResult<T> | typeof START_OVER;

/** An attempt is the wait for one item, from a source that is opened if need be. */
class Reader<T> implements Adapter<Read<T>> {
  source: Source<T> | undefined;
  /** The last item. */
  delivered: { value: T } | undefined;
  readonly #open: OpenStream<T>;
  readonly #policy: StreamPolicy;
  #hasReadLast = false;
  /** The failure of a long-lived connection, with which the next call is to begin. */
  #carried: { error: unknown } | undefined;

  constructor(open: OpenStream<T>, policy: StreamPolicy) {
    this.#open = open;
    this.#policy = policy;
  }

  attempt(attempt: Attempt): Promise<Read<T>> {
    const carried = this.#carried;
    this.#carried = undefined;
    if (carried) return Promise.reject(carried.error);
    if (this.source?.usable) return this.source.next(attempt);

    const { clock } = this.#policy;
    const openedAt = clock.now();
    this.source = new Source((signal) => this.#open(this.#context(attempt.number, signal)));
    return this.source.next(attempt).catch((error) => {
      const lasted = clock.now() - openedAt >= LONG_LIVED && !attempt.abort && wasConnected(error);
      if (!lasted || attempt.number === 1 || attempt.leftWriteInDoubt) throw error;
      this.#carried = { error };
      return START_OVER;
    });
  }

  diagnose(error: unknown): Diagnosis {
    const wouldRepeat = this.delivered && !(this.#policy.resumes ?? this.#hasReadLast);
    return { ...diagnose(error), noRetry: wouldRepeat ? 'unsafe' : undefined };
  }

  #context(attempt: number, signal: AbortSignal): StreamContext<T> {
    const last = this.delivered?.value;
    const read = (): T | undefined => {
      this.#hasReadLast = true;
      return last;
    };
    return {
      attempt,
      signal,
      get last() {
        return read();
      },
    };
  }
}

/** A slow refusal, or a connection that took long to fail, is no sign of a source that works. */
function wasConnected(error: unknown): boolean {
  return !wasNeverSent(error) && !(isObject(error) && statusOf(error));
}

/** One opening of the source. Aborting its controller closes it. */
class Source<T> {
  readonly controller = new AbortController();
  usable = true;
  private iterator: AsyncIterator<T> | undefined;
  private readonly opened: Promise<AsyncIterator<T>>;
  private closing: Promise<unknown> | undefined;
  private busy = false;

  constructor(open: (signal: AbortSignal) => ReturnType<OpenStream<T>>) {
    const { signal } = this.controller;
    this.opened = (async () => (await open(signal))[Symbol.asyncIterator]())();
    signal.addEventListener('abort', () => void this.close());
  }

  async next(attempt: Attempt): Promise<IteratorResult<T>> {
    this.busy = true;
    attempt.controller = this.controller;
    try {
      this.iterator ??= await this.opened;
      this.controller.signal.throwIfAborted();
      const result = await this.iterator.next();
      // A source may answer an abort by ending quietly, which must not pass for its real end.
      if (result.done) this.controller.signal.throwIfAborted();
      return result;
    } catch (error) {
      void this.close();
      throw error;
    } finally {
      this.busy = false;
    }
  }

  /** Resolves when the source has cleaned up; at once if it is stuck on an item and cannot. */
  close(): Promise<unknown> | undefined {
    if (this.usable) {
      this.usable = false;
      // A failed clean-up must not replace the error or the `break` that caused it.
      const closing = this.opened.then((iterator) => iterator.return?.()).catch(() => {});
      if (!this.busy) this.closing = closing;
      this.controller.abort();
    }
    return this.closing;
  }
}
