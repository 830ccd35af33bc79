import { onAbort } from './abort.ts';
import type { Attempt } from './attempt.ts';
import { execute } from './loop.ts';
import type { AttemptContext, RetryOptions } from './options.ts';
import { DEFAULT_POLICY, type Policy, RETRY_RULES, resolvePolicy } from './policy.ts';
import { check, FUNCTION, without } from './rules.ts';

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
export type StreamOptions = Omit<RetryOptions, 'until' | 'fallback'>;

const STREAM_RULES = /* @__PURE__ */ without(RETRY_RULES, 'until', 'fallback');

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
  return deliver(open, resolvePolicy(DEFAULT_POLICY, options, STREAM_RULES));
}

/** Fetching each item is one call of the retry loop, which is how progress resets the count. */
async function* deliver<T>(
  open: OpenStream<T>,
  policy: Policy,
): AsyncGenerator<T, void, undefined> {
  const { signal, totalTimeout, clock } = policy;
  const deadline = totalTimeout && clock.now() + totalTimeout;
  let source: Source<T> | undefined;
  let last: T | undefined;

  const pull = (attempt: Attempt): Promise<IteratorResult<T>> => {
    if (!source?.usable) source = new Source(open, attempt.attempt, last);
    attempt.controller = source.controller;
    return source.next();
  };
  const stopListening = signal && onAbort(signal, () => source?.controller.abort(signal.reason));
  try {
    for (;;) {
      const result = await (deadline ? pullBefore(deadline, pull, policy) : execute(pull, policy));
      if (result.done) return;
      last = result.value;
      yield last;
    }
  } finally {
    stopListening?.();
    await source?.close();
  }
}

function pullBefore<R>(
  deadline: number,
  pull: (attempt: Attempt) => Promise<R>,
  policy: Policy,
): Promise<R> {
  const left = deadline - policy.clock.now();
  // Past the deadline even a ready item is too late, so the timeout is left nothing to race.
  const work = left > 0 ? pull : () => new Promise<R>(() => {});
  return execute(work, { ...policy, totalTimeout: Math.max(left, Number.MIN_VALUE) });
}

/** One opening of the source. Aborting its controller closes it. */
class Source<T> {
  readonly controller = new AbortController();
  usable = true;
  private iterator: AsyncIterator<T> | undefined;
  private readonly opened: Promise<AsyncIterator<T>>;
  private closing: Promise<unknown> | undefined;
  private busy = false;

  constructor(open: OpenStream<T>, attempt: number, last: T | undefined) {
    const { signal } = this.controller;
    this.opened = (async () => (await open({ attempt, signal, last }))[Symbol.asyncIterator]())();
    signal.addEventListener('abort', () => void this.close());
  }

  async next(): Promise<IteratorResult<T>> {
    this.busy = true;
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
