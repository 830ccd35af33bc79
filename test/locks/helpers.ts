import { once } from 'node:events';
import { expect, onTestFinished } from 'vitest';
import { startProxy } from '../support/proxy.ts';
import { connect } from './clients.ts';

export const failure = (promise) =>
  promise.then(
    () => expect.unreachable('it should have been rejected'),
    (error) => error,
  );

export const aborted = (signal) => signal.aborted || once(signal, 'abort');

/** `connect`, closed when the test ends. */
export async function open(driver, port, options, clientOptions) {
  const opened = await connect[driver](port, options, clientOptions);
  onTestFinished(async () => void (await opened.close()));
  return opened;
}

/** `open`, by way of a proxy. */
export async function openProxied(driver, port, options, clientOptions) {
  const proxy = await startProxy(port);
  const opened = await open(driver, proxy.port, options, clientOptions);
  onTestFinished(() => proxy.close());
  return { ...opened, proxy };
}

/** Takes a lock and keeps it. `release` gives the outcome of `withLock`. */
export function hold(locks, name, options) {
  return new Promise((resolve, reject) => {
    const work = (lock) =>
      new Promise((finish) => resolve({ lock, release: () => finish() ?? call }));
    const call = locks.withLock(name, work, options);
    call.catch(reject);
  });
}

export const tokenOf = (locks, name, options) =>
  locks.withLock(name, ({ fencingToken }) => fencingToken, options);

/** Loses the next reply and its connection. */
export function loseNextReply(proxy) {
  proxy.tamper = (chunk, direction, link) => {
    if (direction === 'request') return link.forward(chunk);
    proxy.tamper = undefined;
    link.cut();
  };
}

/** Holds back what goes in one direction, until the returned function is called. */
export function holdBack(proxy, held) {
  const late = [];
  proxy.tamper = (chunk, direction, link) =>
    direction === held ? late.push(() => link.forward(chunk)) : link.forward(chunk);
  return () => {
    proxy.tamper = undefined;
    for (const deliver of late) deliver();
  };
}
