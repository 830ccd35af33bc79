import { constants, createServer } from 'node:http2';
import { promisify } from 'node:util';
import { Client, credentials, Metadata, status } from '@grpc/grpc-js';
import { retry, retryInfo } from 'dasi';
import { grpc } from 'dasi/providers';
import { expect, onTestFinished, test } from 'vitest';
import { listen } from '../support/process.ts';
import { startProxy } from '../support/proxy.ts';
import { bytes, fail, serveGrpc, succeed } from './grpc-server.ts';
import {
  AMBIGUOUS,
  AMBIGUOUS_AND_FUTILE,
  ambiguousFor,
  closedPort,
  failureOf,
  hang,
  NOT_APPLIED,
  notAppliedFor,
  PERMANENT,
  verdicts,
} from './support.ts';

const PATH = '/shop.Orders/Create';

function create(port, channelOptions = {}, callOptions = {}) {
  const client = new Client(`ipv4:127.0.0.1:${port}`, credentials.createInsecure(), {
    'grpc.enable_retries': 0,
    ...channelOptions,
  });
  onTestFinished(() => client.close());
  const request = promisify(client.makeUnaryRequest.bind(client));
  return request(PATH, bytes, bytes, Buffer.from('order'), new Metadata(), callOptions);
}

const pushback = (value) => ({ 'grpc-retry-pushback-ms': value });

test.each([
  ['CANCELLED', AMBIGUOUS_AND_FUTILE],
  ['UNKNOWN', AMBIGUOUS],
  ['INVALID_ARGUMENT', PERMANENT],
  ['DEADLINE_EXCEEDED', AMBIGUOUS],
  ['NOT_FOUND', PERMANENT],
  ['ALREADY_EXISTS', PERMANENT],
  ['PERMISSION_DENIED', PERMANENT],
  ['RESOURCE_EXHAUSTED', NOT_APPLIED],
  ['FAILED_PRECONDITION', PERMANENT],
  ['ABORTED', NOT_APPLIED],
  ['OUT_OF_RANGE', PERMANENT],
  ['UNIMPLEMENTED', PERMANENT],
  ['INTERNAL', AMBIGUOUS],
  ['UNAVAILABLE', AMBIGUOUS],
  ['DATA_LOSS', AMBIGUOUS_AND_FUTILE],
  ['UNAUTHENTICATED', PERMANENT],
])('%s from the server', async (name, expected) => {
  const { port } = await serveGrpc(PATH, [fail(status[name])]);
  expect(await verdicts(grpc, create(port))).toEqual(expected);
});

test.each([
  ['RESOURCE_EXHAUSTED', '250', notAppliedFor(250)],
  ['UNAVAILABLE', '250', ambiguousFor(250)],
  ['RESOURCE_EXHAUSTED', '-1', PERMANENT],
  ['UNAVAILABLE', 'never', AMBIGUOUS_AND_FUTILE],
  ['NOT_FOUND', '250', PERMANENT],
])('%s with a pushback of %s', async (name, value, expected) => {
  const { port } = await serveGrpc(PATH, [fail(status[name], pushback(value))]);
  expect(await verdicts(grpc, create(port))).toEqual(expected);
});

test('a refused connection', async () => {
  const { port } = await closedPort();
  expect(await verdicts(grpc, create(port))).toEqual(NOT_APPLIED);
  const roundRobin = JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] });
  const call = create(port, { 'grpc.service_config': roundRobin });
  expect(await verdicts(grpc, call)).toEqual(NOT_APPLIED);
});

test("a refused connection that the server passes on from its own client's call", async () => {
  const downstream = await failureOf(create((await closedPort()).port));
  const { port } = await serveGrpc(PATH, [(reply) => reply(downstream)]);
  const error = await failureOf(create(port));
  expect(error.details).toMatch(/^No connection established/);
  expect(grpc(error)).toBe('unsafe');
});

test('a connection lost once the server has the call', async () => {
  const { port } = await serveGrpc(PATH, [() => proxy.cutAll()]);
  const proxy = await startProxy(port);
  onTestFinished(() => proxy.close());
  const error = await failureOf(create(proxy.port));
  expect(error.code).toBe(status.UNAVAILABLE);
  expect([grpc(error), grpc.idempotent(error)]).toEqual(AMBIGUOUS);
});

test.each([
  ['NGHTTP2_REFUSED_STREAM', NOT_APPLIED],
  ['NGHTTP2_ENHANCE_YOUR_CALM', AMBIGUOUS],
])('a stream closed with %s', async (code, expected) => {
  const server = createServer().on('stream', (stream) => {
    stream.on('error', () => {}).close(constants[code]);
  });
  onTestFinished(() => void server.close());
  expect(await verdicts(grpc, create(await listen(server)))).toEqual(expected);
});

test('a deadline', async () => {
  const { port } = await serveGrpc(PATH, [hang]);
  expect(await verdicts(grpc, create(port, {}, { deadline: Date.now() + 50 }))).toEqual(AMBIGUOUS);
});

test.each([
  ['client', { 'grpc.max_receive_message_length': 1 }, {}],
  ['server', {}, { 'grpc.max_send_message_length': 1 }],
])("an answer over the %s's size limit is no refusal", async (_, ofClient, ofServer) => {
  const { port } = await serveGrpc(PATH, [succeed], ofServer);
  const error = await failureOf(create(port, ofClient));
  expect(error.code).toBe(status.RESOURCE_EXHAUSTED);
  expect([grpc(error), grpc.idempotent(error)]).toEqual(AMBIGUOUS_AND_FUTILE);
});

test("'grpc.enable_retries': 0 switches a service config's retries off", async () => {
  const retryPolicy = {
    maxAttempts: 3,
    initialBackoff: '0.001s',
    maxBackoff: '0.001s',
    backoffMultiplier: 1,
    retryableStatusCodes: ['UNAVAILABLE'],
  };
  const config = JSON.stringify({ methodConfig: [{ name: [{}], retryPolicy }] });
  const sent = async (enabled) => {
    const { port, calls } = await serveGrpc(PATH, [fail(status.UNAVAILABLE)]);
    await failureOf(
      create(port, { 'grpc.service_config': config, 'grpc.enable_retries': enabled }),
    );
    return calls.length;
  };
  expect(await sent(1)).toBe(3);
  expect(await sent(0)).toBe(1);
});

test('a write is retried while refused, and not once it is in doubt', async () => {
  const replies = [fail(status.RESOURCE_EXHAUSTED), fail(status.UNAVAILABLE), succeed];
  const { port, calls } = await serveGrpc(PATH, replies);
  const error = await failureOf(retry(() => create(port), { shouldRetry: grpc, baseDelay: 1 }));
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  expect(calls).toHaveLength(2);
});
