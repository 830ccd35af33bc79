import { createServer, type IncomingHttpHeaders, type ServerResponse } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import { listen } from '../support/process.ts';

export interface Received {
  method: string;
  path: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export type Reply = (response: ServerResponse, request: Received) => unknown;

export const answer =
  (status: number, headers = {}, body: string | Buffer = `status ${status}`): Reply =>
  (response) =>
    response.writeHead(status, headers).end(body);
export const ok = answer(200, {}, 'done');
export const drop: Reply = (response) => response.destroy();
export const hang: Reply = () => {};
export const cutBody: Reply = (response) =>
  response.writeHead(200, { 'content-length': 100 }).write('half', () => response.destroy());

/** Options under which retries take no time. */
export const quick = { baseDelay: 1, pacing: false };

/** A server for one test. It gives each reply in turn, and the last from then on. */
export function serve(...replies: Reply[]) {
  return serveOn(0, ...replies);
}

export async function serveOn(port: number, ...replies: Reply[]) {
  const received: Received[] = [];
  const unfinished = new Set<ServerResponse>();
  const server = createServer((request, response) => {
    const chunks: Buffer[] = [];
    request.on('data', (chunk) => chunks.push(chunk));
    request.on('end', () => {
      const { method = '', url: path = '', headers } = request;
      const whole = { method, path, headers, body: Buffer.concat(chunks) };
      unfinished.add(response.on('close', () => unfinished.delete(response)));
      (replies[received.push(whole) - 1] ?? replies.at(-1))?.(response, whole);
    });
  });
  const bound = await listen(server, port);
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return {
    port: bound,
    url: `http://127.0.0.1:${bound}`,
    /** The requests that arrived whole. */
    received,
    /** Responses that have been neither sent nor abandoned by the client. */
    unfinished,
    bodies: () => received.map(({ body }) => body.toString()),
    close,
  };
}

export function failureOf(promise: Promise<unknown>): Promise<Error & Record<string, unknown>> {
  return promise.then(
    () => Promise.reject(new Error('Expected a rejection')),
    (error) => error,
  );
}

export function streamOf(...parts: (string | Uint8Array)[]): ReadableStream<Uint8Array> {
  return new ReadableStream({
    pull(controller) {
      const part = parts.shift();
      if (part) controller.enqueue(Buffer.from(part));
      else controller.close();
    },
  });
}

export async function collectGarbage(): Promise<void> {
  for (let pass = 0; pass < 4; pass++) {
    await nextTurn();
    gc?.();
  }
}

/** A clock on which a timeout of `limit` strikes when told to. Other timers are real. */
export function manualClock(limit: number) {
  const timeouts = new Set<() => void>();
  return {
    now: () => 0,
    schedule(callback, delay) {
      if (delay !== limit) {
        const timer = setTimeout(callback, delay);
        return () => clearTimeout(timer);
      }
      timeouts.add(callback);
      return () => timeouts.delete(callback);
    },
    expire() {
      for (const callback of [...timeouts]) callback();
    },
  };
}
