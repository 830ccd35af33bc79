import { linkSignals } from '../retry/abort.ts';
import type { Attempt } from '../retry/attempt.ts';
import { permanent } from '../retry/errors.ts';
import type { Dependency } from '../retry/limiter.ts';
import { execute } from '../retry/loop.ts';
import type { HttpPolicy } from './options.ts';
import type { Outgoing } from './outgoing.ts';
import { type Download, downloadOf, endOfRange } from './range.ts';
import { byteStream, cancel, withBody } from './response.ts';
import { diagnoseResponse, ResponseError } from './status.ts';

type Chunk = Uint8Array<ArrayBuffer>;

/** The call that a response came from. */
export interface Origin {
  readonly outgoing: Outgoing;
  readonly policy: HttpPolicy;
  readonly dependency: Dependency;
  readonly send: typeof fetch;
  /** Aborts when the caller no longer wants the download. */
  readonly signal: AbortSignal | undefined;
}

/** `response`, with a body that goes on from where it broke, if that can be done safely. */
export function resumable(response: Response, origin: Origin): Response {
  const download = downloadOf(response, origin.outgoing);
  if (!download) return response;
  const body = new ResumingBody(response, download, origin);
  return withBody(
    response,
    byteStream(
      () => body.read(),
      (reason) => body.cancel(reason),
      origin.signal,
    ),
  );
}

/** Reads one response after another. Each break is a call of the retry loop, so progress resets the count. */
class ResumingBody {
  readonly #download: Download;
  readonly #origin: Origin;
  /** Held to the end: the caller's aborts travel through it, and Node cancels a body that is dropped. */
  readonly #first: Response;
  #reader: ReadableStreamDefaultReader<Chunk> | undefined;
  /** The offset of the next byte, and the one at which a resumed response has promised to end. */
  #offset: number;
  #promisedEnd: number | undefined;
  /** Ends the resuming, and the latest request that it made. */
  #stop: AbortController | undefined;
  #request: AbortController | undefined;
  /** How the body first broke, which is what the reader gets if it cannot be mended. */
  #breakage: unknown;

  constructor(response: Response, download: Download, origin: Origin) {
    this.#first = response;
    this.#download = download;
    this.#origin = origin;
    this.#offset = download.start;
  }

  async read(): Promise<Chunk | undefined> {
    let chunk: Chunk | undefined;
    try {
      chunk = await this.#next();
    } catch (error) {
      // Every byte is there, and only the connection's end was lost.
      const isWhole = this.#offset === this.#download.end && !this.#origin.signal?.aborted;
      if (!isWhole) chunk = await this.#resume(error);
    }
    // Counted only here, because an attempt that has timed out may still get a chunk.
    this.#offset += chunk?.length ?? 0;
    return chunk;
  }

  async cancel(reason: unknown): Promise<void> {
    if (!this.#stop) return (this.#reader ?? this.#first.body)?.cancel(reason);
    this.#stop.abort(reason);
    cancel(this.#reader);
  }

  async #next(): Promise<Chunk | undefined> {
    this.#reader ??= (this.#first.body as ReadableStream<Chunk>).getReader();
    const { value } = await this.#reader.read();
    if (this.#promisedEnd !== undefined) {
      if (value && this.#offset + value.length > this.#promisedEnd) {
        throw permanent(new TypeError('The server sent more than the range that it named'));
      }
      if (!value && this.#offset !== this.#download.end)
        throw new Error('The range ended before the file');
    }
    return value;
  }

  async #resume(breakage: unknown): Promise<Chunk | undefined> {
    const { policy, dependency, outgoing } = this.#origin;
    const stop = this.#stop ?? this.#startResuming(breakage);
    const adapter = {
      attempt: (attempt: Attempt) =>
        attempt.number === 1 ? Promise.reject(breakage) : this.#reopen(attempt),
      describe: () => ({ method: 'GET', origin: outgoing.url?.origin }),
    };
    const own = {
      signal: stop.signal,
      outerSignals: undefined,
      until: undefined,
      fallback: undefined,
      hedge: undefined,
    };
    try {
      return await execute(adapter, { ...policy, ...own }, dependency);
    } catch {
      cancel(this.#reader);
      throw stop.signal.aborted ? stop.signal.reason : this.#breakage;
    }
  }

  #startResuming(breakage: unknown): AbortController {
    const stop = new AbortController();
    this.#stop = stop;
    this.#breakage = breakage;
    // That signal is this download's alone, so the link needs no undoing.
    linkSignals([this.#origin.signal], (reason) => {
      stop.abort(reason);
      this.#request?.abort(reason);
    });
    return stop;
  }

  /** Asks for the rest. It counts as a success only once a byte has come. */
  async #reopen(attempt: Attempt): Promise<Chunk | undefined> {
    const { outgoing, send } = this.#origin;
    const { validator, end } = this.#download;
    const headers = outgoing.copyHeaders();
    headers.set('Range', `bytes=${this.#offset}-${end === undefined ? '' : end - 1}`);
    headers.set('If-Range', validator);
    cancel(this.#reader);
    const response = await send(outgoing.input, {
      ...outgoing.init,
      headers,
      signal: attempt.signal,
    });
    const promisedEnd = endOfRange(response, this.#download, this.#offset);
    if (attempt.abort || promisedEnd === undefined) {
      cancel(response.body);
      const failure = new ResponseError(response);
      throw diagnoseResponse(response).retryable ? failure : permanent(failure);
    }
    this.#reader = (response.body as ReadableStream<Chunk>).getReader();
    this.#request = attempt.controller;
    this.#promisedEnd = promisedEnd;
    return this.#next();
  }
}
