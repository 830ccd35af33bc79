import { isObject } from '../classify/foreign.ts';
import { isFetchFailure } from '../classify/network.ts';
import { copyError } from '../retry/errors.ts';
import { markUnsafe } from '../retry/outcome.ts';
import type { Write } from '../retry/write.ts';
import { byteStream, define } from './response.ts';

const READERS = ['arrayBuffer', 'blob', 'bytes', 'formData', 'json', 'text'] as const;

/**
 * For the answer to a write: a call around this one must not send the write again because the
 * answer was cut short, did not parse, or was thrown as the cause of an error.
 */
export function watchAnswer(response: Response, write: Write): Response {
  const onUnreadable = (error: unknown): never => {
    write.set('unknown');
    throw markCauseUnsafe(markUnsafe(copyError(error)));
  };
  for (const name of READERS) {
    const read: (() => Promise<unknown>) | undefined = response[name];
    if (read) define(response, name, () => read.call(response).catch(onUnreadable));
  }
  const { clone } = response;
  define(response, 'clone', () => watchAnswer(clone.call(response), write));
  if (write.scopes.length) watchStream(response, write);
  return markUnsafe(response);
}

/** axios throws away `fetch`'s error and keeps only its cause, which other requests may share. */
export function markCauseUnsafe<E>(own: E): E {
  if (isObject(own) && own.name === 'TypeError' && isObject(own.cause) && isFetchFailure(own)) {
    own.cause = markUnsafe(copyError(own.cause));
  }
  return own;
}

/** A stream tells only its reader that it has failed, so `body` becomes one that reads it. */
function watchStream(response: Response, write: Write): void {
  const inherited = (): ReadableStream<Uint8Array<ArrayBuffer>> | null =>
    Reflect.get(Object.getPrototypeOf(response), 'body', response);
  if (Object.hasOwn(response, 'body') || !(inherited() instanceof ReadableStream)) return;
  const source = inherited as () => ReadableStream<Uint8Array<ArrayBuffer>>;
  let reader: ReadableStreamDefaultReader<Uint8Array<ArrayBuffer>> | undefined;
  let watched: ReadableStream | undefined;

  const read = async (): Promise<Uint8Array | undefined> => {
    reader ??= source().getReader();
    try {
      return (await reader.read()).value;
    } catch (error) {
      write.set('unknown');
      throw error;
    }
  };
  const cancel = (reason: unknown): Promise<void> => (reader ?? source()).cancel(reason);
  const get = (): ReadableStream => (watched ??= byteStream(read, cancel));
  Object.defineProperty(response, 'body', { get, configurable: true });
}
