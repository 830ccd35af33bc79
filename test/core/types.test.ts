// These assertions are the type checker's: tsconfig.json includes this file.
import { createRetrier, retry, retryStream } from 'dasi';
import { createFetch } from 'dasi/http';
import type { MysqlDatabase } from 'dasi/mysql';
import type { PostgresDatabase } from 'dasi/postgres';
import type { Locks } from 'dasi/redis';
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

test("a declared type does not hide the fallback's result", async () => {
  const retrier = createRetrier({ fallback: () => null });
  const load = async () => 1;
  // @ts-expect-error
  const run: Promise<number> = retrier.run(load);
  // @ts-expect-error
  const wrapped: () => Promise<number> = retrier.wrap(load);
  // @ts-expect-error
  const plain: Promise<number> = retry(load, { fallback: () => null });
  expect(await Promise.all([run, wrapped(), plain])).toEqual([1, 1, 1]);

  const fetch = createFetch({ fallback: () => null });
  // @ts-expect-error
  void ((): Promise<Response> => fetch(''));
  // @ts-expect-error
  void ((db: PostgresDatabase<null>): Promise<number> => db.transaction(load));
  // @ts-expect-error
  void ((db: PostgresDatabase<null>): Promise<object> => db.query(''));
  // @ts-expect-error
  void ((db: MysqlDatabase<null>): Promise<number> => db.transaction(load));
  // @ts-expect-error
  void ((db: MysqlDatabase<null>): Promise<object> => db.query(''));
  // @ts-expect-error
  void ((db: MysqlDatabase<null>): Promise<object> => db.execute(''));
  // @ts-expect-error
  void ((locks: Locks<object, null>): Promise<number> => locks.withLock('', load));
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
