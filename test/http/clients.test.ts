// The recipes of docs/reference/http.md.
import axios from 'axios';
import { retry } from 'dasi';
import { createFetch } from 'dasi/http';
import ky from 'ky';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { freePort } from '../support/process.ts';
import { answer, cutBody, drop, failureOf, quick, serve } from './server.ts';

const order = { model: 'any', input: 'an order' };
const json = answer(200, { 'content-type': 'application/json' }, '{"id":"1"}');

const clients = {
  axios(baseURL, fetch) {
    const api = axios.create({ baseURL, adapter: 'fetch', env: { fetch } });
    return {
      get: async () => (await api.get('/')).data,
      post: async () => (await api.post('/', order)).data,
      repeatablePost: async () =>
        (await api.post('/', order, { fetchOptions: { retry: { idempotencyKey: true } } })).data,
    };
  },
  ky(prefixUrl, fetch) {
    const api = ky.create({ prefixUrl, fetch, retry: 0, timeout: false });
    const headers = { 'Idempotency-Key': crypto.randomUUID() };
    return {
      get: () => api.get('').json(),
      post: () => api.post('', { json: order }).json(),
      repeatablePost: () => api.post('', { json: order, headers }).json(),
    };
  },
  openai(baseURL, fetch) {
    const openai = new OpenAI({ baseURL, apiKey: 'dummy', fetch, maxRetries: 0 });
    const repeating = openai.withOptions({
      fetch: (input, init) => fetch(input, { ...init, retry: { idempotent: true } }),
    });
    return {
      get: () => openai.models.retrieve('any'),
      post: () => openai.responses.create(order),
      repeatablePost: () => repeating.responses.create(order),
    };
  },
};

describe.each(Object.entries(clients))('%s', (_, connect) => {
  test.each([
    ['get', [drop, answer(503)]],
    ['post', [answer(429, { 'retry-after-ms': '5' }), answer(408)]],
    ['repeatablePost', [drop, answer(503)]],
  ])('%s is retried', async (call, failures) => {
    const server = await serve(...failures, json);
    expect(await connect(server.url, createFetch(quick))[call]()).toMatchObject({ id: '1' });
    expect(server.bodies()).toEqual(new Array(3).fill(call === 'get' ? '' : JSON.stringify(order)));
  });

  test.each([drop, answer(503)])(
    'a POST that may have been applied is sent once',
    async (reply) => {
      const server = await serve(reply, json);
      await failureOf(connect(server.url, createFetch(quick)).post());
      expect(server.received).toHaveLength(1);
    },
  );

  test.each([drop, cutBody])('an outer retry does not resend a POST that broke', async (reply) => {
    const server = await serve(reply, json);
    await failureOf(retry(connect(server.url, createFetch(quick)).post, { baseDelay: 1 }));
    expect(server.received).toHaveLength(1);
  });

  test('a POST that never connected is retried', async () => {
    let retries = 0;
    const fetch = createFetch({ ...quick, onRetry: () => retries++ });
    await failureOf(connect(`http://127.0.0.1:${await freePort()}`, fetch).post());
    expect(retries).toBe(7);
  });

  test("running out gives the client's own error, with no retries of its own", async () => {
    const server = await serve(answer(503));
    const error = await failureOf(connect(server.url, createFetch(quick)).get());
    expect(error.status ?? error.response.status).toBe(503);
    expect(server.received).toHaveLength(8);
  });
});
