import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { freePort, listen } from '../support/process.ts';

// Any of these would send an SDK somewhere other than the test's own server.
for (const name of Object.keys(process.env)) {
  if (/_proxy$|^(AWS|GOOGLE|TWILIO|STORAGE_EMULATOR)_/i.test(name)) delete process.env[name];
}

/** What the server does once it has read a request. */
export type Reply = (response: ServerResponse) => unknown;

export function answer(status: number, body: unknown = {}, headers = {}): Reply {
  const isText = typeof body === 'string';
  return (response) =>
    response
      .writeHead(status, { 'content-type': isText ? 'text/html' : 'application/json', ...headers })
      .end(isText ? body : JSON.stringify(body));
}

export const reset: Reply = (response) => response.socket.resetAndDestroy();
export const hang: Reply = () => {};
export const cutShort: Reply = (response) =>
  response.writeHead(200, { 'content-length': 100 }).write('{"id":', () => response.destroy());

/** Gives each reply in turn, and then repeats the last. It closes when the test ends. */
export async function serve(...replies: Reply[]) {
  const requests: IncomingMessage[] = [];
  const server = createServer(async (request, response) => {
    await text(request);
    requests.push(request);
    replies[Math.min(requests.length, replies.length) - 1](response);
  });
  const port = await listen(server);
  const close = () => {
    server.close();
    server.closeAllConnections();
  };
  const closed = once(server, 'close');
  onTestFinished(async () => {
    close();
    await closed;
  });
  return { port, url: `http://127.0.0.1:${port}`, requests, close };
}

export async function closedPort() {
  const port = await freePort();
  return { port, url: `http://127.0.0.1:${port}` };
}

/** Given all of these, the AWS SDK looks for no credentials and asks no metadata server. */
export const awsSettings = (url, overrides = {}) => ({
  endpoint: url,
  region: 'us-east-1',
  defaultsMode: 'legacy',
  credentials: { accessKeyId: 'test', secretAccessKey: 'test' },
  maxAttempts: 1,
  ...overrides,
});

export function failureOf(call: Promise<unknown>) {
  return call.then(
    () => Promise.reject(new Error('The call succeeded')),
    (error) => error,
  );
}

/** What a classifier, and then its idempotent form, says about the failure of `call`. */
export async function verdicts(classifier, call: Promise<unknown>) {
  const error = await failureOf(call);
  return [classifier(error), classifier.idempotent(error)];
}

export const NOT_APPLIED = [true, true];
export const AMBIGUOUS = ['unsafe', true];
export const AMBIGUOUS_AND_FUTILE = ['unsafe', false];
export const PERMANENT = [false, false];
export const notAppliedFor = (after: number) => [{ after }, { after }];
export const ambiguousFor = (after: number) => ['unsafe', { after }];
