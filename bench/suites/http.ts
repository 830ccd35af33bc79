// What a request costs the client when nothing fails.
import axios from 'axios';
import axiosRetry from 'axios-retry';
import { createFetch } from 'dasi/http';
import got from 'got';
import ky from 'ky';
import { type Comparison, cpuTime, type Suite } from '../harness.ts';
import { startHttpServer } from '../support/start-http-server.ts';

/** Sends a GET, or a POST if there is a body, and reads the whole response. */
type Client = (url: string, body?: string | Buffer<ArrayBuffer>) => Promise<unknown>;

const methodFor = (body: unknown): 'GET' | 'POST' => (body ? 'POST' : 'GET');

function through(send: typeof fetch): Client {
  return async (url, body) => (await send(url, { method: methodFor(body), body })).arrayBuffer();
}

/** As ky and axios call it: with a `Request`, which always has a signal. */
function throughRequest(send: typeof fetch): Client {
  return through((url, init) => send(new Request(url, init)));
}

const CLIENTS: Record<string, () => Client> = {
  fetch: () => through(fetch),
  dasi: () => through(createFetch()),
  ky: () => through(ky),
  got: () => (url, body) => got(url, { method: methodFor(body), body }).buffer(),
  'axios-retry'() {
    const client = axios.create({
      responseType: 'arraybuffer',
      maxBodyLength: Infinity,
      proxy: false,
    });
    axiosRetry(client);
    return (url, data) => client({ url, method: methodFor(data), data });
  },
};

const REQUEST_CLIENTS: Record<string, () => Client> = {
  fetch: () => throughRequest(fetch),
  dasi: () => throughRequest(createFetch()),
};

function compare(
  title: string,
  clients: Record<string, () => Client>,
  count: number,
  path: string,
  makeBody?: () => Parameters<Client>[1],
): Comparison<string> {
  const measure = (makeClient: () => Client) => async (origin: string) => {
    const [client, body] = [makeClient(), makeBody?.()];
    const repeat = async (times: number): Promise<void> => {
      for (let done = 0; done < times; done++) await client(origin + path, body);
    };
    // The HTTP stack takes long to compile, so the warm-up is half as long as the run.
    await repeat(Math.ceil(count / 2));
    return { 'CPU ms per request': (await cpuTime(() => repeat(count))) / count };
  };
  const contenders = Object.entries(clients).map(([name, make]) => [name, measure(make)]);
  return { title, rounds: 3, contenders: Object.fromEntries(contenders) };
}

const order = (): string => JSON.stringify({ sku: 'widget', quantity: 3 });

export default {
  setUp: startHttpServer,
  comparisons: [
    compare('A small GET', CLIENTS, 3000, '/small'),
    compare('A small POST', CLIENTS, 2000, '/small', order),
    compare('A small POST given as a Request', REQUEST_CLIENTS, 2000, '/small', order),
    compare('A 100 MB download', CLIENTS, 2, '/large'),
    compare('A 100 MB upload', CLIENTS, 2, '/small', () => Buffer.alloc(100_000_000, 'x')),
  ],
} satisfies Suite<string>;
