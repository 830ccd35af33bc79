import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fits } from '../../src/queues/copying.ts';
import { LONGEST_RUNG, readCount, reasonFor, rungFor, timeUntil } from '../../src/queues/format.ts';
import * as kafka from '../../src/queues/kafka/record.ts';
import * as rabbitmq from '../../src/queues/rabbitmq/message.ts';
import { Publisher } from '../../src/queues/rabbitmq/publisher.ts';
import { userOf } from '../../src/queues/rabbitmq/source.ts';

const RUNS = { seed: 20_261_231, numRuns: 3000 };

const NAMES = [
  ...['attempts', 'waited', 'reason', 'unsettled', 'due', 'partition', 'offset', 'timestamp'],
  ...['exchange', 'routing-key', 'expiration', 'user-id', 'cc'],
].map((name) => `dasi-${name}`);

const bytes = fc.uint8Array().map((array) => Buffer.from(array));
const nearlyNumber = fc.stringMatching(/^[ +-]?(0x)?\d{0,20}([.e]\d{1,3})?[ \n]?$/);
const junk = fc.oneof(
  nearlyNumber,
  nearlyNumber.map((text) => Buffer.from(text)),
  bytes,
  fc.array(bytes),
  fc.anything({ withBigInt: true, withNullPrototype: true, stringUnit: 'binary' }),
);
const junkHeaders = fc.dictionary(fc.constantFrom(...NAMES), junk);
const ownHeaders = fc.dictionary(fc.stringMatching(/^own-[a-z]{1,4}$/), bytes, {
  noNullPrototype: true,
});

test('any header reads as a whole number that is safe to add to, or as absent', () => {
  fc.assert(
    fc.property(junk, (value) => {
      const count = readCount(value);
      if (count === undefined) return;
      expect(Number.isSafeInteger(count + LONGEST_RUNG) && count >= 0).toBe(true);
      expect(`${value}`.replace(/^0+(?=\d)/, '')).toBe(`${count}`);
    }),
    RUNS,
  );
});

test('a count reads back from text, bytes or a number', () => {
  fc.assert(
    fc.property(fc.integer({ min: 0, max: 1e14 }), (count) => {
      const forms = [count, `${count}`, Buffer.from(`${count}`)];
      expect(forms.map(readCount)).toEqual([count, count, count]);
    }),
    RUNS,
  );
});

test('whatever our headers hold, a RabbitMQ message is well formed and keeps its own', () => {
  fc.assert(
    fc.property(junkHeaders, ownHeaders, (ours, own) => {
      const fields = { exchange: 'e', routingKey: 'k' };
      const message = { fields, properties: { headers: { ...ours, ...own } } };
      const view = rabbitmq.asPublished(message);
      expect(view.fields).toEqual({ exchange: expect.any(String), routingKey: expect.any(String) });
      expect({ ...view.properties.headers, CC: undefined }).toEqual(own);
      const copy = rabbitmq.copyOf(message, 'guest', { 'dasi-attempts': '3' });
      expect(copy.headers).toMatchObject({ ...own, 'dasi-attempts': '3' });
      expect([copy.headers.CC, copy.expiration, copy.userId]).toEqual([
        undefined,
        undefined,
        undefined,
      ]);
    }),
    RUNS,
  );
});

test('whatever our headers hold, a Kafka record is well formed, keeps its own and falls due', () => {
  fc.assert(
    fc.property(junkHeaders, ownHeaders, (ours, own) => {
      const record = {
        key: null,
        value: null,
        offset: '5',
        timestamp: '6',
        headers: { ...ours, ...own },
      };
      const view = kafka.fromCopy(record, 1);
      expect(view.headers).toEqual(own);
      expect(`${view.partition} ${view.offset} ${view.timestamp}`).toMatch(/^\d+ \d+ \d+$/);
      expect(kafka.fromCopy({ ...record, ...kafka.copyOf(view, {}) }, 0).offset).toBe(view.offset);
      expect(timeUntil(record.headers?.['dasi-due'], 1.8e12)).toBeLessThanOrEqual(2 * LONGEST_RUNG);
    }),
    RUNS,
  );
});

test('Kafka headers that kafkajs reads but cannot write are made writable', () => {
  const headers = { none: null, constructor: [Object, Buffer.from('own')] };
  expect(kafka.copyOf({ headers }).headers).toEqual({
    none: [''],
    constructor: [Buffer.from('own')],
  });
});

test("another user's userId moves to a header, and is never restored from one", () => {
  const fields = { exchange: '', routingKey: 'k' };
  const copy = rabbitmq.copyOf({ fields, properties: { userId: 'alice' } }, 'guest', {});
  const again = rabbitmq.copyOf({ fields, properties: copy }, 'guest', {});
  expect(again).toMatchObject({ userId: undefined, headers: { 'dasi-user-id': 'alice' } });
  expect(rabbitmq.asPublished({ fields, properties: again }).properties.userId).toBeUndefined();
});

test('anything thrown gives a reason of 1 to 1,000 bytes that SQS would accept', () => {
  const text = fc.string({
    unit: fc.nat(0xffff).map(String.fromCharCode),
    maxLength: 1500,
    size: 'max',
  });
  const hostile = Object.defineProperty({}, 'message', { get: () => JSON.parse('') });
  fc.assert(
    fc.property(fc.oneof(junk, text, text.map(Error), fc.constant(hostile)), (error) => {
      const reason = Buffer.from(reasonFor(error));
      expect(reason.length > 0 && reason.length <= 1000).toBe(true);
      expect(`${reason}`).toBe(reasonFor(error));
      expect(`${reason}`.replace(/[\t\n\r]/g, '')).toMatch(/^[ -\ufffd]*$/);
    }),
    { ...RUNS, numRuns: 500 },
  );
});

test.for([
  ['no route to postgres://app:hunter2@db:5432/shop', 'no route to postgres://***@db:5432/shop'],
  ['Invalid URL: amqp://app:hun/ter@2@broker', 'Invalid URL: amqp://***@broker'],
  [
    'amqp://app:hunter?2@broker or https://api:443/?to=a@b&key=hunter2',
    'amqp://*** or https://***',
  ],
  ['git https://hunter2@host/a failed', 'git https://***@host/a failed'],
  ['GET https://api/a?token=hunter2 gave 500', 'GET https://api/a?*** gave 500'],
  ['Is https://npm/@a/b down? Ask a@b', 'Is https://npm/@a/b down? Ask a@b'],
  [`${'x'.repeat(985)} a://b:hunter2-is-long@c`, `${'x'.repeat(985)} a://***@c`],
])("a reason leaves out a URL's credentials and query: %#", ([message, reason]) => {
  expect(reasonFor(new Error(message))).toBe(reason);
});

test('a reason gives codes and causes, each once and without secrets', () => {
  const refused = Object.assign(new Error('no route to db://app:hunter2@db'), {
    code: 'EHOSTDOWN',
  });
  const error = Object.assign(new Error('not saved', { cause: refused }), { code: 23505 });
  refused.cause = error;
  expect(reasonFor(error)).toBe(
    'not saved [23505]; caused by: no route to db://***@db [EHOSTDOWN]',
  );
  expect(reasonFor(new Error('lost: reset', { cause: 'reset' }))).toBe('lost: reset');
});

test('a user name that the URL has to escape is still known as our own', () => {
  expect(userOf({ url: 'amqp://app%40shop:secret@broker', queue: 'q' })).toBe('app@shop');
});

test('headers beyond 64 kB are refused before an old amqplib can cut them off', async () => {
  const publisher = new Publisher({ connection: { frameMax: 131_072 } }, 'guest');
  const message = { fields: {}, properties: { headers: { big: 'x'.repeat(65_480) } } };
  expect(await fits(publisher.copy(message, { name: 'orders' }, { note: 'x'.repeat(99) }))).toBe(
    false,
  );
});

test('a wait rounds up to a ladder that doubles from a second', () => {
  const waits = [0, 1000, 1000.1, 2000, 2001, 900_000];
  expect(waits.map(rungFor)).toEqual([1000, 1000, 2000, 2000, 4000, 1_024_000]);
});

test('the manual describes every header', () => {
  const page = readFileSync('docs/reference/stored-formats.md', 'utf8');
  expect(new Set(page.match(/(?<=`)dasi-[a-z-]+(?=`)/g))).toEqual(new Set(NAMES));
});
