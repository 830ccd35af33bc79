import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { retry } from 'dasi';
import { onTestFinished } from 'vitest';
import { listen } from '../support/process.ts';

export const fail = () => Promise.reject(new Error('down'));

/** Three quick attempts that fail. */
export const exhaust = (options = {}) => retry(fail, { maxAttempts: 3, baseDelay: 1, ...options });

/** Why a call gives up that would otherwise retry for ever. */
export const keepRetrying = (options = {}) =>
  retry(fail, {
    maxAttempts: Infinity,
    baseDelay: 5,
    maxDelay: 5,
    fallback: (_, { reason }) => reason,
    ...options,
  });

/** Succeeds at its fourth attempt, `time` milliseconds from now. */
export const outlast = (time) =>
  retry(({ attempt }) => (attempt < 4 ? sleep(time / 3).then(fail) : 'done'), {
    baseDelay: 1,
    fallback: (_, { reason }) => reason,
  });

/** Listens for one test, and gives the URL. */
export async function start(server) {
  const port = await listen(server);
  onTestFinished(() => void server.close().closeAllConnections?.());
  return `http://127.0.0.1:${port}`;
}

/** One connection, on which the test writes HTTP by hand. */
export function connectTo(url) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1');
  onTestFinished(() => void socket.destroy());
  const connection = {
    socket,
    received: '',
    get(path, header = '') {
      socket.write(`GET ${path} HTTP/1.1\r\nhost: test\r\n${header && `${header}\r\n`}\r\n`);
    },
  };
  socket.on('data', (chunk) => {
    connection.received += chunk;
  });
  return connection;
}
