import { execFile } from 'node:child_process';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { vi } from 'vitest';

/** An operation that throws a fresh error `times` times, and then returns 'ok'. */
export function failing(times = Infinity, fields = {}) {
  let calls = 0;
  return vi.fn(async (_context?: unknown) => {
    if (++calls <= times) throw Object.assign(new Error(`failure ${calls}`), fields);
    return 'ok';
  });
}

export function throwing(error) {
  return vi.fn(async (_context?: unknown) => {
    throw error;
  });
}

export const never = () => new Promise<never>(() => {});

/** What a promise rejects with. Fails if it fulfils. */
export function rejection(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, got ${value}`)),
    (error) => error,
  );
}

/** Lets a test see, without waiting, how a promise stands. */
export function track(promise) {
  const state = { settled: false, value: undefined, error: undefined };
  promise.then(
    (value) => Object.assign(state, { settled: true, value }),
    (error) => Object.assign(state, { settled: true, error }),
  );
  return state;
}

export async function heapInUse() {
  await setImmediate();
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

/** Runs a module, with dasi's exports in scope, in a process that must exit by itself. */
export function runScript(source) {
  const index = new URL('../../src/index.ts', import.meta.url).href;
  const script = `import { createRetrier, retry, retryInfo } from '${index}';\n${source}`;
  const args = ['--import', 'tsx', '--input-type=module', '--eval', script];
  return promisify(execFile)(process.execPath, args, { timeout: 50_000 });
}
