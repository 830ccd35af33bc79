import { linkSignals } from '../retry/abort.ts';
import type { Clock } from '../retry/clock.ts';
import { succeedsWithin } from '../retry/within.ts';

/** The most of a failed response's body that is kept through a wait, in bytes. */
const KEPT_BYTES = 64 * 1024;

/** How long `peek` waits for a body, in milliseconds. A refusal's comes with its headers. */
const LONGEST_PEEK = 250;

/** Node cancels a response's body when its clone is collected, so the clone is held. */
const clones = new WeakMap<Response, Response>();

/** A web stream or its reader, or the Node stream that node-fetch has for a body. */
interface Cancellable {
  cancel?(reason?: unknown): Promise<void>;
  destroy?(): unknown;
}

/** Lets go of a stream without waiting, as cancelling one branch of a clone may never finish. */
export function cancel(stream: Cancellable | null | undefined, reason?: unknown): void {
  if (stream?.cancel) stream.cancel(reason).catch(() => {});
  else stream?.destroy?.();
}

/** Sets members of a response, and of its clones, that no constructor can. */
export function relabel(response: Response, labels: Partial<Response>): Response {
  const clone = response.clone.bind(response);
  const members = { ...labels, clone: () => relabel(clone(), labels) };
  for (const [name, value] of Object.entries(members)) define(response, name, value);
  return response;
}

export function define(response: Response, name: string, value: unknown): void {
  Object.defineProperty(response, name, { value, configurable: true, writable: true });
}

export function withBody(response: Response, body: ReadableStream | ArrayBuffer): Response {
  const { url, redirected, type, status, statusText, headers } = response;
  // Servers can send statuses that the constructor refuses.
  const copy = new Response(body, { status: Math.min(status, 599), headers });
  return relabel(copy, { url, redirected, type, status, statusText, headers });
}

/** The start of a response's body as text, or as much as comes promptly. It stays readable. */
export async function peek(response: Response, clock: Clock): Promise<string> {
  if (!response.body?.getReader || response.body.locked || response.bodyUsed) return '';
  const clone = response.clone();
  clones.set(response, clone);
  const reader = clone.body?.getReader();
  const decoder = new TextDecoder();
  let text = '';
  const read = async (): Promise<void> => {
    while (text.length < KEPT_BYTES) {
      const chunk = (await reader?.read())?.value;
      if (!chunk) return;
      text += decoder.decode(chunk);
    }
  };
  await succeedsWithin(read(), LONGEST_PEEK, clock);
  cancel(reader);
  return text;
}

/** The same response, with its whole body in memory. */
export async function buffered(response: Response): Promise<Response> {
  return response.body ? withBody(response, await response.arrayBuffer()) : response;
}

/**
 * The same response with only the start of its body, which is read in the background so that the
 * socket comes free. `signal` gives up on a body that has not arrived by then.
 */
export function shortened(response: Response, signal: AbortSignal): Response {
  const { body } = response;
  if (!body || body.locked || response.bodyUsed) return response;
  if (!body.pipeThrough) {
    signal.addEventListener('abort', () => cancel(body));
    return response;
  }
  let room = KEPT_BYTES;
  const limit = new TransformStream<Uint8Array, Uint8Array>(
    {
      transform(chunk, controller) {
        controller.enqueue(chunk.slice(0, room));
        room -= chunk.length;
        if (room <= 0) controller.terminate();
      },
    },
    undefined,
    { highWaterMark: Infinity },
  );
  return withBody(response, body.pipeThrough(limit, { signal }));
}

/** A stream of bytes like that of a `fetch` body, which reads nothing until it is read itself. */
export function byteStream(
  read: () => Promise<Uint8Array | undefined>,
  cancel: (reason: unknown) => Promise<void>,
  signal?: AbortSignal,
): ReadableStream<Uint8Array<ArrayBuffer>> {
  async function pull(controller: ReadableByteStreamController): Promise<void> {
    let chunk = await read();
    while (chunk && !chunk.length) chunk = await read();
    // Copied, because a byte stream takes over the buffer, which may be part of a shared one.
    if (chunk) return controller.enqueue(new Uint8Array(chunk));
    controller.close();
    controller.byobRequest?.respond(0);
  }
  const start = (controller: ReadableByteStreamController): void =>
    signal && failOnAbort(signal, new WeakRef(controller));
  return new ReadableStream({ type: 'bytes', start, pull, cancel });
}

/** Weakly, because `fetch` holds the signal, and a body that is dropped has to be collected. */
function failOnAbort(signal: AbortSignal, stream: WeakRef<ReadableByteStreamController>): void {
  linkSignals([signal], (reason) => stream.deref()?.error(reason));
}
