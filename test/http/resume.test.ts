import { createHash } from 'node:crypto';
import type { ServerResponse } from 'node:http';
import { gzipSync } from 'node:zlib';
import { retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { createVirtualClock, seededRandom } from 'dasi/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { waitFor } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { answer, collectGarbage, drop, failureOf, hang, quick, serve } from './server.ts';

const FILE = 'abcdefghijklmnopqrstuvwxyz';
const TAG = { etag: '"v1"' };
const OLD = { 'last-modified': 'Wed, 01 Jan 2020 00:00:00 GMT' };

/** The link to cut once the client has read what was sent on it. Sooner, `fetch` would drop that. */
let doomed: ServerResponse | undefined;

/** Sends `body` under these headers, and then has the link cut if `isCut`. */
const sending =
  (status, headers, body, isCut = false) =>
  (response) => {
    response.writeHead(status, headers).flushHeaders();
    if (!isCut) response.end(body);
    else if (!body.length) response.socket.end();
    else response.write(body);
    if (isCut) doomed = response;
  };
const start = (headers = TAG) =>
  sending(200, { 'content-length': 26, ...headers }, FILE.slice(0, 10), true);
const range = (from, to, more = {}, body = FILE.slice(from, to + 1), isCut = false) =>
  sending(206, { ...TAG, 'content-range': `bytes ${from}-${to}/26`, ...more }, body, isCut);
const rest = range(10, 25);

async function read(body, chunks = []) {
  for await (const chunk of body) {
    chunks.push(chunk);
    doomed?.destroy();
  }
  return Buffer.concat(chunks).toString();
}
const textOf = async (server, options = {}, init = {}, chunks = []) =>
  read((await createFetch({ ...quick, ...options })(server.url, init)).body, chunks);
const rangesOf = ({ received }) => received.map(({ headers }) => headers.range);

describe('a body that breaks goes on from where it was', () => {
  test.each([
    ['under a strong tag', [start(), rest], ['bytes=10-25']],
    ['with no length', [sending(200, TAG, FILE.slice(0, 10), true), rest], ['bytes=10-']],
    [
      'with no size in the range',
      [start(), range(10, 25, { 'content-range': 'bytes 10-25/*' })],
      ['bytes=10-25'],
    ],
    [
      'twice',
      [start(), range(10, 25, {}, 'klm', true), range(13, 25)],
      ['bytes=10-25', 'bytes=13-25'],
    ],
    [
      'in parts that the server caps',
      [start(), range(10, 19), range(20, 25)],
      ['bytes=10-25', 'bytes=20-25'],
    ],
    ['through an outage', [start(), answer(503), drop, rest], Array(3).fill('bytes=10-25')],
  ])('%s', async (_, replies, ranges) => {
    const server = await serve(...replies);
    expect(await textOf(server, {}, { headers: { authorization: 'mine' } })).toBe(FILE);
    expect(rangesOf(server)).toEqual([undefined, ...ranges]);
    expect(server.received.at(-1).headers).toMatchObject({
      'if-range': '"v1"',
      authorization: 'mine',
    });
  });

  test('under a date that is long past', async () => {
    const server = await serve(
      start(OLD),
      sending(206, { ...OLD, 'content-range': 'bytes 10-25/26' }, FILE.slice(10)),
    );
    expect(await textOf(server)).toBe(FILE);
  });

  test("within the caller's own range", async () => {
    const server = await serve(range(5, 14, {}, 'fgh', true), range(8, 14));
    expect(await textOf(server, {}, { headers: { range: 'bytes=5-14' } })).toBe(FILE.slice(5, 15));
    expect(rangesOf(server)).toEqual(['bytes=5-14', 'bytes=8-14']);
  });

  test('for a Request, a clone and a reader that brings its own buffer', async () => {
    const server = await serve(start(), rest);
    const response = await createFetch(quick)(new Request(server.url));
    expect(response).toMatchObject({
      status: 200,
      url: `${server.url}/`,
      type: 'basic',
      bodyUsed: false,
    });
    const clone = response.clone();
    await collectGarbage();
    const { value } = await response.body.getReader({ mode: 'byob' }).read(new Uint8Array(3));
    doomed.destroy();
    expect([Buffer.from(value).toString(), await clone.text()]).toEqual(['abc', FILE]);
  });

  test('and onRetry hears of it', async () => {
    const onRetry = vi.fn();
    await textOf(await serve(start(), rest), { onRetry });
    expect(onRetry.mock.calls).toMatchObject([
      [{ method: 'GET', error: { message: 'terminated' } }],
    ]);
  });
});

describe('the read fails as it does with fetch', () => {
  const gzipped = sending(
    200,
    { ...TAG, 'content-encoding': 'gzip' },
    gzipSync(FILE).subarray(0, 25),
    true,
  );
  test.each([
    ['with no validator', start({})],
    ['under a weak tag', start({ etag: 'W/"v1"', ...OLD })],
    [
      'under a date that is too recent',
      (response) => start({ 'last-modified': new Date().toUTCString() })(response),
    ],
    ['for a compressed body', gzipped],
    ['if the server takes no ranges', start({ ...TAG, 'accept-ranges': 'none' })],
    ['for a POST', start(), { method: 'POST', retry: { idempotent: true } }],
    ['for a GET that is not repeatable', start(), { retry: { idempotent: false } }],
    ['with retry: false', start(), { retry: false }],
  ])('and asks for nothing more, %s', async (_, reply, init = {}) => {
    const server = await serve(reply, rest);
    expect(await failureOf(textOf(server, {}, init))).toMatchObject({
      name: 'TypeError',
      message: 'terminated',
    });
    expect(server.received).toHaveLength(1);
  });

  test.each([
    ['the file has changed', answer(200, { etag: '"v2"' }, FILE.toUpperCase())],
    ['the range is of another version', range(10, 25, { etag: '"v2"' })],
    [
      'the range names no version',
      sending(206, { 'content-range': 'bytes 10-25/26' }, FILE.slice(10)),
    ],
    ['the range is ignored', answer(200, TAG, FILE)],
    ['the range starts early', range(9, 25)],
    ['the range starts late', range(11, 25)],
    ['the size has changed', range(10, 25, { 'content-range': 'bytes 10-25/27' })],
    ['the range makes no sense', range(10, 25, { 'content-range': 'bytes 10-9/26' })],
    [
      'the length is not that of the range',
      range(10, 25, { 'content-length': 15 }, FILE.slice(11)),
    ],
    ['the body is longer than its range', range(10, 25, {}, FILE)],
    [
      'the range is compressed',
      range(10, 25, { 'content-encoding': 'gzip' }, gzipSync(FILE.slice(10))),
    ],
    ['the file is gone', answer(404)],
  ])('and splices nothing, if %s', async (_, reply) => {
    const server = await serve(start(), reply, rest);
    const chunks = [];
    expect(await failureOf(textOf(server, {}, {}, chunks))).toMatchObject({
      message: 'terminated',
    });
    expect([Buffer.concat(chunks).toString(), server.received.length]).toEqual([
      FILE.slice(0, 10),
      2,
    ]);
  });

  test('once the attempts are spent on ranges that bring nothing, whatever the fallback', async () => {
    const server = await serve(start(), range(10, 25, {}, '', true));
    const error = await failureOf(textOf(server, { maxAttempts: 3, fallback: () => 'spare' }));
    expect(error.message).toBe('terminated');
    expect(server.received).toHaveLength(3);
  });
});

describe.each([
  ['before it breaks', [(response) => response.writeHead(200, TAG).write('a')], 1],
  ['while the rest is asked for', [start(), hang], 2],
  [
    'after it has resumed',
    [
      start(),
      (response) =>
        response.writeHead(206, { ...TAG, 'content-range': 'bytes 10-25/26' }).write('k'),
    ],
    2,
  ],
])('%s', (_, replies, requests) => {
  test.each(['an abort', 'a cancel'])('%s ends the download and frees its socket', async (how) => {
    const server = await serve(...replies);
    const controller = new AbortController();
    const reader = (
      await createFetch(quick)(server.url, { signal: controller.signal })
    ).body.getReader();
    const drain = async () => {
      while (!(await reader.read()).done) doomed?.destroy();
      return 'done';
    };
    const outcome = drain().catch((error) => error);
    await waitFor('the request', () => server.received.length === requests);
    await collectGarbage();
    if (how === 'an abort') controller.abort('stop');
    else await reader.cancel();
    expect(await outcome).toBe(how === 'an abort' ? 'stop' : 'done');
    await waitFor('the socket to close', () => !server.unfinished.size);
    expect(server.received).toHaveLength(requests);
  });
});

test('200 MB arrive byte for byte through a link cut at random, with under 5% sent twice', async () => {
  const file = Buffer.alloc(200_000_000);
  for (let at = 0; at < file.length; at += 4) file.writeUInt32LE(at, at);
  const server = await serve((response, { headers }) => {
    const from = Number(/\d+/.exec(headers.range ?? '0'));
    const part = headers.range && {
      'content-range': `bytes ${from}-${file.length - 1}/${file.length}`,
    };
    response.writeHead(part ? 206 : 200, { ...TAG, ...part, 'content-length': file.length - from });
    response.end(file.subarray(from));
  });
  const random = seededRandom(4);
  let carried = 0;
  let nextCut = 0;
  const proxy = await startProxy(server.port, (chunk, direction, link) => {
    if (direction === 'reply') carried += chunk.length;
    link.forward(chunk);
    if (direction === 'request' || carried < nextCut) return;
    nextCut = carried + random() * 40_000_000;
    link.cut();
  });
  onTestFinished(proxy.close);
  const hash = createHash('sha1');
  for await (const chunk of (await createFetch()(`http://127.0.0.1:${proxy.port}`)).body)
    hash.update(chunk);
  expect(hash.digest('hex')).toBe(createHash('sha1').update(file).digest('hex'));
  expect(server.received.length).toBeGreaterThan(5);
  console.log(
    `${server.received.length} requests, ${(carried / 2e6 - 100).toFixed(2)}% sent twice`,
  );
  expect(carried / file.length).toBeLessThan(1.05);
});

test('a tagged response that was given up on still has its retryInfo', async () => {
  const server = await serve(answer(200, TAG));
  const fetch = createFetch({ ...quick, maxAttempts: 2, shouldRetryResponse: () => true });
  expect(retryInfo(await fetch(server.url))?.reason).toBe('exhausted');
});

test('a chunk that comes after its attempt has timed out leaves no gap', async () => {
  const clock = createVirtualClock();
  // Like a wrapper that forgets to pass the signal on.
  const send = vi.fn(async (_, init) => {
    const from = Number(/\d+/.exec(new Headers(init.headers).get('range') ?? '0')[0]);
    const call = send.mock.calls.length;
    let isRead = false;
    const pull = async (controller) => {
      if (isRead) return call === 1 ? controller.error(new Error('cut')) : controller.close();
      isRead = true;
      if (call === 2) await clock.sleep(150);
      controller.enqueue(Buffer.from(FILE.slice(from, call < 3 ? from + 10 : 26)));
    };
    const headers = { ...TAG, 'content-range': `bytes ${from}-25/26` };
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), {
      status: 206,
      headers,
    });
  });
  const fetch = createFetch({ fetch: send, clock, attemptTimeout: 100, jitter: 'none' });
  const response = await fetch('http://127.0.0.1/');
  expect(await clock.run(response.text())).toBe(FILE);
});

test('an abort fails the body at once, with no read under way', async () => {
  const server = await serve((response) => response.writeHead(200, TAG).write('start'));
  const controller = new AbortController();
  const { body } = await createFetch()(server.url, { signal: controller.signal });
  const { closed } = body.getReader();
  controller.abort('stop');
  expect(await failureOf(closed)).toBe('stop');
});
