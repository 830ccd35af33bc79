// These assertions are the type checker's: tsconfig.json includes this file.
import { createRetrier, retry, retryStream } from 'dasi';
import { expect, expectTypeOf, test } from 'vitest';

test('the result is inferred, and fallback widens it', async () => {
  expectTypeOf(retry(async () => 1)).toEqualTypeOf<Promise<number>>();
  expectTypeOf(retry(() => 'a', { until: (value) => value.length > 0 })).toEqualTypeOf<
    Promise<string>
  >();
  const widened = retry(async () => 1, { fallback: async () => null });
  expectTypeOf(widened).toEqualTypeOf<Promise<number | null>>();
  expect(await widened).toBe(1);

  const retrier = createRetrier({ fallback: () => null });
  expectTypeOf(createRetrier().run(async () => 1)).toEqualTypeOf<Promise<number>>();
  expectTypeOf(retrier.run(async () => 1)).toEqualTypeOf<Promise<number | null>>();
  expectTypeOf(retrier.run(async () => 1, { maxAttempts: 2 })).toEqualTypeOf<
    Promise<number | null>
  >();
  expectTypeOf(retrier.run(async () => 1, { fallback: () => 'a' })).toEqualTypeOf<
    Promise<number | string>
  >();
  expectTypeOf(
    retryStream<number>(async function* ({ last = 0 }) {
      yield last;
    }),
  ).toExtend<AsyncIterable<number>>();
});

test('wrap keeps the arguments and `this`', async () => {
  async function add(this: { base: number }, a: number, b?: number): Promise<number> {
    return this.base + a + (b ?? 0);
  }
  const counter = { base: 1, add: createRetrier().wrap(add) };
  expectTypeOf(counter.add).toEqualTypeOf<typeof add>();
  expect(await counter.add(2, 3)).toBe(6);
});

test('a misspelt option is a type error as well as a refusal', async () => {
  // @ts-expect-error
  await expect(retry(() => 1, { retries: 3 })).rejects.toThrow(TypeError);
});
