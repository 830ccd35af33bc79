import { isObject } from '../classify/foreign.ts';
import { refuse } from '../retry/rules.ts';
import { succeedsWithin } from '../retry/within.ts';
import type { FreshBody, HttpPolicy } from './options.ts';
import type { Outgoing } from './outgoing.ts';
import { cancel } from './response.ts';

/** The most of a `Request`'s body that is kept for resending, in bytes. */
const LONGEST_RECORDING = 4 * 1024 * 1024;

/** How long a `Request`'s body has to arrive before it is sent as a live stream, in milliseconds. */
const RECORDING_HEAD_START = 100;

type Body = FreshBody | null | undefined;

/** A finished generator, or a pipe from a finished stream, would be sent as no bytes. */
const spentStreams = new WeakSet<object>();

/** The body of a request, for as many attempts as it can serve. */
export class Upload {
  /** Whether `next` can give the whole body any number of times. A recording turns it on late. */
  isReplayable = true;
  /** Gives the body for one more sending; `undefined` leaves a `Request` its own. */
  #make: () => Body | PromiseLike<Body>;
  /** Node cancels a request's body when its clone is collected, so the clone is held. */
  #clone: Request | undefined;
  #reader: ReadableStreamDefaultReader<Uint8Array<ArrayBuffer>> | undefined;
  /** Closes the streams that `retry.body` has opened: a failed `fetch` leaves them open. */
  #streams: AbortController | undefined;

  constructor(outgoing: Outgoing, policy: HttpPolicy) {
    const { request, init } = outgoing;
    let body: Body = init.body;
    const makeBody = policy.body;

    if (makeBody) {
      (init as { duplex?: string }).duplex ??= 'half';
      this.#make = async () => {
        const first = body;
        body = undefined;
        this.#streams ??= new AbortController();
        const { signal } = this.#streams;
        return closedBy(signal, unspent(first ?? (await makeBody())));
      };
    } else if (body == null && request && request.body !== null && takesBody(request)) {
      this.isReplayable = false;
      const recorded = this.#record(request, outgoing).then((recording) => {
        if (!recording) return;
        body = recording;
        this.isReplayable = true;
      });
      this.#make = async () => {
        if (!body) await succeedsWithin(recorded, RECORDING_HEAD_START, policy.clock);
        // The request counts as used either way, as it does after `fetch`.
        if (body && !request.bodyUsed) cancel(request.body);
        return body;
      };
    } else if (needsBlob(body, outgoing)) {
      const encoded = new Response(body as RequestInit['body']);
      const type = outgoing.header('content-type') || encoded.headers.get('content-type');
      if (type) outgoing.setHeader('Content-Type', type);
      let bytes: Promise<Blob> | undefined;
      this.#make = () => (bytes ??= encoded.blob());
    } else {
      this.isReplayable = !isStream(body);
      body = copy(body);
      this.#make = () => unspent(body);
    }
  }

  next(): RequestInit['body'] | Promise<RequestInit['body']> {
    return this.#make() as RequestInit['body'];
  }

  /** Closes what was opened for attempts that are over. */
  closeStreams(): void {
    this.#streams?.abort();
    this.#streams = undefined;
  }

  stopRecording(): void {
    cancel(this.#reader);
    this.#reader = undefined;
  }

  /** The whole body, unless it is too long, fails or is no longer wanted. */
  #record(request: Request, outgoing: Outgoing): Promise<Body> {
    this.#clone = request.clone();
    // Firefox's requests have no `body` to read by the chunk.
    if (!this.#clone.body) return this.#clone.blob().catch(noop);
    this.#reader = this.#clone.body.getReader();
    return this.#readAll(outgoing).catch(noop);
  }

  async #readAll(outgoing: Outgoing): Promise<Body> {
    const chunks = [];
    for (let size = 0; this.#reader && size <= LONGEST_RECORDING; ) {
      const { done, value } = await this.#reader.read();
      // Cancelling also ends the read, with only part of the body.
      if (done) return this.#reader && joined(chunks, outgoing);
      chunks.push(value);
      size += value.length;
    }
    this.stopRecording();
    return undefined;
  }
}

function noop(): undefined {}

/**
 * A `Blob` is slow to make and to read, and Node cannot resend bytes after a redirect. So text is
 * sent as a string, unless `fetch` would give that a type, or Deno resend it by itself.
 */
function joined(chunks: Uint8Array<ArrayBuffer>[], outgoing: Outgoing): Body {
  if (chunks.length === 1 && outgoing.header('content-type') && !('Deno' in globalThis)) {
    const text = new TextDecoder('utf-8', { ignoreBOM: true }).decode(chunks[0]);
    if (!text.includes('\ufffd')) return text;
  }
  return new Blob(chunks);
}

function takesBody({ method }: { method: string }): boolean {
  return !/^(GET|HEAD)$/i.test(method);
}

function needsBlob(body: Body, outgoing: Outgoing): boolean {
  // Each encoding has its own boundary, and a server may refuse a known key with other bytes.
  if (outgoing.isRepeatable) return !!outgoing.key && body instanceof FormData;
  // When a reused connection drops, Deno resends any other body by itself, whatever the method.
  return 'Deno' in globalThis && takesBody(outgoing) && !isStream(body);
}

/** `body`, to be closed when `signal` aborts. */
function closedBy(signal: AbortSignal, body: FreshBody): FreshBody {
  // `fetch` locks the stream that it is given, so only a pipe can cancel it afterwards.
  if (body instanceof ReadableStream) return body.pipeThrough(new TransformStream(), { signal });
  const source = body as { destroy?(): void; return?(): Promise<unknown> };
  const close = (): unknown => (source.destroy ? source.destroy() : source.return?.().catch(noop));
  if (signal.aborted) close();
  else signal.addEventListener('abort', close);
  return body;
}

function isStream(body: unknown): body is object {
  return isObject(body) && ('getReader' in body || Symbol.asyncIterator in body);
}

/** Refuses a stream that has been handed to an earlier attempt, of any call. */
function unspent<B extends Body>(body: B): B {
  // Any other async iterable starts anew each time that it is read.
  if (isStream(body) && ('next' in body || 'getReader' in body)) {
    if (spentStreams.has(body)) refuse('this body has been read; make one for each attempt');
    spentStreams.add(body);
  }
  return body;
}

/** A body that later changes to the caller's do not reach. */
function copy(body: Body): Body {
  if (body instanceof URLSearchParams) return new URLSearchParams(body);
  if (body instanceof ArrayBuffer) return body.slice(0);
  if (ArrayBuffer.isView(body)) {
    return new Uint8Array(body.buffer as ArrayBuffer, body.byteOffset, body.byteLength).slice();
  }
  if (!(body instanceof FormData)) return body;
  const form = new FormData();
  for (const [name, value] of body) form.append(name, value);
  return form;
}
