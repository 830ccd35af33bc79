import { createRetrier } from 'dasi';
import { createVirtualClock } from 'dasi/testing';
import { expect, test } from 'vitest';

test('1,000,000 calls can wait, and all get through', async () => {
  const clock = createVirtualClock();
  const retrier = createRetrier({ clock });
  const opening = clock.sleep(100);
  const operation = () => opening;
  const calls = Array.from({ length: 1_000_000 }, () => retrier.run(operation));
  expect(retrier.stats().queued).toBeGreaterThan(999_000);
  await clock.run(Promise.all(calls));
  expect(retrier.stats()).toMatchObject({ calls: 1_000_000, gaveUp: 0, queued: 0 });
});
