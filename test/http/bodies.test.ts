import { Readable } from 'node:stream';
import { retry, retryInfo } from 'dasi';
import { createFetch } from 'dasi/http';
import { describe, expect, test, vi } from 'vitest';
import { freePort, waitFor } from '../support/process.ts';
import {
  answer,
  collectGarbage,
  cutBody,
  drop,
  failureOf,
  ok,
  quick,
  serve,
  streamOf,
} from './server.ts';

const MB = 1024 * 1024;
const put = (body) => ({ method: 'PUT', body, duplex: 'half' });

function form() {
  const data = new FormData();
  data.set('note', 'content');
  data.set('file', new Blob(['bytes'], { type: 'text/csv' }), 'a.csv');
  return data;
}

async function* generate() {
  yield Buffer.from('content');
}

describe.each([
  ['in init', (url, init) => [url, init]],
  ['in a Request', (url, init) => [new Request(url, init)]],
])('a body %s', (_, input) => {
  test.each([
    ['a string', () => 'content'],
    ['bytes', () => Buffer.from('content')],
    ['an ArrayBuffer', () => new TextEncoder().encode('content').buffer],
    ['a Blob', () => new Blob(['con', 'tent'], { type: 'text/csv' })],
    ['URLSearchParams', () => new URLSearchParams({ note: 'content' })],
    ['FormData', form],
  ])('is the same on every attempt: %s', async (_, body) => {
    const server = await serve(drop, answer(503), ok);
    await createFetch({ ...quick, onRetry: collectGarbage })(...input(server.url, put(body())));
    const sent = server.received.map(({ headers, body }) => {
      const text = `${headers['content-type']} ${headers['content-length']} ${body}`;
      return text.replaceAll(/boundary=(\S+)/.exec(text)?.[1] ?? 'boundary', '');
    });
    expect(sent[0]).toContain('content');
    expect(sent).toEqual([sent[0], sent[0], sent[0]]);
  });
});

test('FormData with a key is the same to the byte', async () => {
  const server = await serve(drop, ok);
  const init = { method: 'POST', body: form(), retry: { idempotencyKey: true } };
  await createFetch(quick)(server.url, init);
  const [first, second] = server.received;
  expect(second).toEqual(first);
  const parsed = await new Response(second.body, { headers: second.headers }).formData();
  expect(await parsed.get('file').text()).toBe('bytes');
});

test.each([
  ['bytes', () => Buffer.from('content'), (body) => body.fill('x')],
  [
    'an ArrayBuffer',
    () => new TextEncoder().encode('content').buffer,
    (body) => new Uint8Array(body).fill(0),
  ],
  [
    'URLSearchParams',
    () => new URLSearchParams({ note: 'content' }),
    (body) => body.delete('note'),
  ],
  ['FormData', form, (body) => body.delete('note')],
])('changes to the arguments after the call are not sent: %s', async (_, body, change) => {
  const server = await serve(answer(503), ok);
  const url = new URL('/a', server.url);
  const init = { ...put(body()), headers: { tenant: 'a' } };
  const call = createFetch(quick)(url, init);
  change(init.body);
  url.pathname = init.headers.tenant = 'b';
  init.method = 'POST';
  await call;
  expect(server.received[1]).toMatchObject({ method: 'PUT', path: '/a', headers: { tenant: 'a' } });
  expect(server.bodies()[1]).toContain('content');
});

describe.each([
  ['a ReadableStream', () => streamOf('con', 'tent')],
  ["Node's Readable", () => Readable.from(generate())],
  ['a generator', generate],
])('%s', (_, stream) => {
  test('gets one attempt', async () => {
    const server = await serve(answer(503), ok);
    const response = await createFetch({ ...quick, maxAttempts: 5 })(server.url, put(stream()));
    expect(retryInfo(response)).toMatchObject({ reason: 'exhausted', attempts: 1 });
    expect(server.bodies()).toEqual(['content']);
  });

  test('is not resent empty by an outer retry, or by a retry.body that reuses it', async () => {
    const server = await serve(drop, drop, ok);
    const fetch = createFetch(quick);
    const [one, another] = [stream(), stream()];
    await failureOf(retry(() => fetch(server.url, put(one)), { baseDelay: 1 }));
    await failureOf(fetch(server.url, { method: 'PUT', retry: { body: () => another } }));
    expect(server.bodies()).toEqual(['content', 'content']);
  });

  test('is repeatable through retry.body, after a redirect too', async () => {
    const server = await serve(answer(429), answer(307, { location: '/next' }), ok);
    await createFetch(quick)(server.url, { method: 'POST', retry: { body: stream } });
    expect(server.bodies()).toEqual(['content', 'content', 'content']);
  });
});

test('the streams that retry.body opened for failed attempts are closed', async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  const closed = vi.fn();
  const fetch = createFetch({ ...quick, maxAttempts: 3 });
  for (const body of [
    () => new ReadableStream({ cancel: closed }),
    async () => new Readable({ read() {} }).on('close', closed),
  ]) {
    await failureOf(fetch(url, { method: 'PUT', retry: { body } }));
  }
  await waitFor('six streams to close', () => closed.mock.calls.length === 6, 10_000);
});

describe("a Request's body", () => {
  test.each([
    [4 * MB, 2],
    [4 * MB + 1, 1],
  ])('of %i bytes gets %i attempts', async (size, attempts) => {
    const server = await serve(answer(503), ok);
    await createFetch(quick)(new Request(server.url, put(Buffer.alloc(size))));
    const sizes = server.received.map(({ headers, body }) => [
      headers['content-length'],
      body.length,
    ]);
    expect(sizes).toEqual(new Array(attempts).fill([String(size), size]));
  });

  test.for([
    ['text', Buffer.from('\ufeffé😀\0'), 'text/csv'],
    ['text of no type', Buffer.from('a'), undefined],
    ['bytes that are not text', Buffer.from([0xff, 0xed, 0xa0, 0x80, 0xc3]), 'image/png'],
  ])('of %s is the same to the byte, after a redirect too', async ([, bytes, type]) => {
    const server = await serve(answer(503), answer(307, { location: '/next' }), ok);
    const headers = type ? { 'content-type': type } : {};
    await createFetch(quick)(new Request(server.url, { ...put(bytes), headers }));
    expect(server.received.map(({ headers, body }) => [headers['content-type'], body])).toEqual(
      Array(3).fill([type, bytes]),
    );
  });

  test('that never ends is not read without bound', async () => {
    let pulled = 0;
    const endless = new ReadableStream({
      pull(controller) {
        controller.enqueue(new Uint8Array(MB));
        pulled++;
      },
    });
    const unread = async () => new Response(null, { status: 503 });
    await createFetch({ ...quick, fetch: unread })(new Request('http://127.0.0.1/', put(endless)));
    await collectGarbage();
    expect(pulled).toBeLessThan(10);
  });

  test('that is slow is sent as it comes, and resent whole', async () => {
    const server = await serve(answer(503), ok);
    const { readable, writable } = new TransformStream();
    const writer = writable.getWriter();
    writer.write(Buffer.from('con'));
    const send = vi.fn(fetch);
    const call = createFetch({ ...quick, fetch: send })(new Request(server.url, put(readable)));
    await waitFor('the request to start', () => send.mock.calls.length);
    writer.write(Buffer.from('tent'));
    writer.close();
    expect((await call).ok).toBe(true);
    expect(server.bodies()).toEqual(['content', 'content']);
  });

  test('that fails is never sent in part', async () => {
    const server = await serve(ok);
    async function* broken() {
      yield* generate();
      throw new Error('The disk failed');
    }
    await failureOf(createFetch(quick)(new Request(server.url, put(broken()))));
    expect(server.received).toEqual([]);
  });
});

describe('buffer', () => {
  test('retries a cut download, and gives a response like any other', async () => {
    const server = await serve(
      cutBody,
      answer(302, { location: '/next' }),
      answer(201, { a: 'b' }),
    );
    const response = await createFetch(quick)(server.url, { retry: { buffer: true } });
    for (const each of [response.clone(), response]) {
      expect(each).toMatchObject({
        status: 201,
        statusText: 'Created',
        redirected: true,
        type: 'basic',
      });
      expect([each.url, each.headers.get('a')]).toEqual([`${server.url}/next`, 'b']);
      expect(await each.text()).toBe('status 201');
    }
  });

  test.each([204, 304, 999])('takes a %i', async (status) => {
    const server = await serve(answer(status));
    expect((await createFetch(quick)(server.url, { retry: { buffer: true } })).status).toBe(status);
  });
});
