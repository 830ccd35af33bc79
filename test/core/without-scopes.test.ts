// This file loads only the core, so scopes do not follow `await` in it.
import { createRetrier, retry } from 'dasi';
import { createVirtualClock } from 'dasi/testing';
import { afterAll, expect, test } from 'vitest';
import { scopesAreOn } from '../../src/retry/scope.ts';
import { testGuarantees } from './guarantees.ts';
import { runScript } from './helpers.ts';

testGuarantees();
afterAll(() => expect(scopesAreOn()).toBe(false));

test('retry and retriers leave AsyncLocalStorage off, and withScope switches it on', async () => {
  const { stdout } = await runScript(`
    const { prototype } = process.getBuiltinModule('node:async_hooks').AsyncLocalStorage;
    const { run } = prototype;
    let runs = 0;
    prototype.run = function (...args) { runs++; return run.apply(this, args); };
    const flaky = ({ attempt }) => attempt > 1 || Promise.reject('no');
    const options = { baseDelay: 1, attemptTimeout: 9000 };
    await retry(() => createRetrier({ breaker: true, concurrency: 2 }).run(flaky, options), options);
    const before = runs;
    const { withScope } = await import('${new URL('../../src/index.ts', import.meta.url)}');
    await withScope({}, () => {});
    console.log(JSON.stringify([before, runs > 0]));`);
  expect(JSON.parse(stdout)).toEqual([0, true]);
});

test('an outer timeout ends a hedge too, though only the first attempt is linked to it', async () => {
  const clock = createVirtualClock();
  const retrier = createRetrier({ clock, idempotent: true, hedge: { after: 100 } });
  const untilAborted = ({ signal }) =>
    new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
  const call = retry(() => retrier.run(untilAborted), { clock, totalTimeout: 500 });
  await clock.run(call).catch(() => {});
  await clock.advance(1);
  expect(retrier.stats()).toMatchObject({ retries: 1, inFlight: 0 });
});
