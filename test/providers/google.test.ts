import { Storage } from '@google-cloud/storage';
import { retry, retryInfo } from 'dasi';
import { google } from 'dasi/providers';
import { request } from 'gaxios';
import gax from 'google-gax';
import { describe, expect, onTestFinished, test } from 'vitest';
import { fail, serveGrpc } from './grpc-server.ts';
import {
  AMBIGUOUS,
  ambiguousFor,
  answer,
  closedPort,
  cutShort,
  failureOf,
  hang,
  NOT_APPLIED,
  notAppliedFor,
  PERMANENT,
  reset,
  serve,
  verdicts,
} from './support.ts';

const { GoogleAuth, PassThroughClient } = gax.googleAuthLibrary;
const RETRY_INFO = 'type.googleapis.com/google.rpc.RetryInfo';

// Given a client and a project, the libraries look for no credentials and ask no metadata server.
const identity = () => ({ authClient: new PassThroughClient(), projectId: 'test' });

const post = ({ url }, options = {}) =>
  request({ url: `${url}/files`, method: 'POST', data: {}, ...options });

function createBucket({ url }, retryOptions = { autoRetry: false }) {
  return new Storage({ ...identity(), apiEndpoint: url, retryOptions }).createBucket('photos');
}

function getLocation(transport, options, callOptions = { retry: null }) {
  const client = new gax.LocationsClient(
    new transport.GrpcClient({ auth: new GoogleAuth(identity()), fallback: options.fallback }),
    { servicePath: '127.0.0.1', ...options },
  );
  onTestFinished(() => client.close());
  return client.getLocation({ name: 'projects/test/locations/here' }, callOptions);
}

const overRest = ({ port }) =>
  getLocation(gax.fallback, { port, protocol: 'http', fallback: true });

const fault = (code, error = {}, headers?) =>
  answer(code, { error: { code, message: 'no', ...error } }, headers);
const because = (reason) => ({ errors: [{ reason, message: 'no' }] });
const retryDelay = (delay) => ({ details: [{ '@type': RETRY_INFO, retryDelay: delay }] });

describe.each([
  ['gaxios', post],
  ['google-gax over REST', overRest],
  ['Cloud Storage', createBucket],
])('%s', (_, call) => {
  test.each([
    ['a 429', fault(429), NOT_APPLIED],
    ['a rate limit sent as a 403', fault(403, because('rateLimitExceeded')), NOT_APPLIED],
    ["a user's rate limit", fault(403, because('userRateLimitExceeded')), NOT_APPLIED],
    ['an aborted transaction', fault(409, { status: 'ABORTED' }), NOT_APPLIED],
    ['Retry-After', fault(429, {}, { 'retry-after': '2' }), notAppliedFor(2000)],
    ['RetryInfo', fault(429, retryDelay('1.5s')), notAppliedFor(1500)],
    ['RetryInfo on a 503', fault(503, retryDelay('4s')), ambiguousFor(4000)],
    ['details of another shape', fault(429, { details: 'none' }), NOT_APPLIED],
    ['a daily limit', fault(403, because('dailyLimitExceeded')), PERMANENT],
    ['a duplicate', fault(409, { status: 'ALREADY_EXISTS' }), PERMANENT],
    ...[400, 401, 404, 412, 501].map((code) => [`a ${code}`, fault(code), PERMANENT]),
    ...[408, 499, 500, 503, 504].map((code) => [`a ${code}`, fault(code), AMBIGUOUS]),
    ["a proxy's 502", answer(502, '<h1>Bad gateway</h1>'), AMBIGUOUS],
    ['a reset', reset, AMBIGUOUS],
  ])('%s', async (_, reply, expected) => {
    const server = await serve(reply);
    expect(await verdicts(google, call(server))).toEqual(expected);
    expect(server.requests).toHaveLength(1);
  });
});

test.each([
  ['gaxios', post, NOT_APPLIED],
  ['google-gax over REST', overRest, NOT_APPLIED],
  ['Cloud Storage', createBucket, NOT_APPLIED],
])('a refused connection under %s', async (_, call, expected) => {
  expect(await verdicts(google, call(await closedPort()))).toEqual(expected);
});

// Cloud Storage's client has no error for this: it waits for ever.
test.each([
  ['gaxios', post],
  ['google-gax over REST', overRest],
])('a success cut short under %s', async (_, call) => {
  expect(await verdicts(google, call(await serve(cutShort)))).toEqual(AMBIGUOUS);
});

// The installed google-gax lets gaxios's errors through. Version 6 converts them in these two ways.
describe('a GoogleError', () => {
  test.each([
    [{ code: 429, ...retryDelay('2s') }, notAppliedFor(2000)],
    [{ code: 404, status: 'NOT_FOUND' }, PERMANENT],
    [{ code: 503, status: 'UNAVAILABLE' }, AMBIGUOUS],
  ])('parsed from %j', async (error, expected) => {
    const parsed = gax.GoogleError.parseHttpError({ error: { message: 'no', ...error } });
    expect(await verdicts(google, Promise.reject(parsed))).toEqual(expected);
  });

  test('around a refused connection', async () => {
    const wrapped = new gax.GoogleError('no', { cause: await failureOf(post(await closedPort())) });
    wrapped.code = gax.Status.UNAVAILABLE;
    expect(await verdicts(google, Promise.reject(wrapped))).toEqual(NOT_APPLIED);
  });
});

test('a timeout', async () => {
  expect(await verdicts(google, post(await serve(hang), { timeout: 50 }))).toEqual(AMBIGUOUS);
});

test.each([
  ['a closed port', closedPort],
  ['a 429', () => serve(fault(429))],
])('%s proves nothing after a redirect', async (_, nextHop) => {
  const server = await serve(answer(303, '', { location: (await nextHop()).url }));
  expect(await verdicts(google, post(server))).toEqual(AMBIGUOUS);
});

test("a 429 proves nothing after gaxios's own retries", async () => {
  const server = await serve(fault(500), fault(429));
  const call = post(server, { retryConfig: { retry: 1, httpMethodsToRetry: ['POST'] } });
  expect(await verdicts(google, call)).toEqual(AMBIGUOUS);
  expect(server.requests).toHaveLength(2);
});

test("retry: false switches gaxios's retries off", async () => {
  const sent = async (retry) => {
    const server = await serve(fault(503), answer(200));
    await post(server, { method: 'PUT', retry }).catch(() => {});
    return server.requests.length;
  };
  expect(await sent(true)).toBe(2);
  expect(await sent(false)).toBe(1);
});

test("autoRetry: false switches Cloud Storage's retries off", async () => {
  const sent = async (retryOptions) => {
    const server = await serve(fault(503), answer(200));
    await createBucket(server, retryOptions).catch(() => {});
    return server.requests.length;
  };
  expect(await sent({})).toBe(2);
  expect(await sent({ autoRetry: false })).toBe(1);
});

test('a write is retried while throttled, and not once it is in doubt', async () => {
  const server = await serve(fault(403, because('rateLimitExceeded')), fault(503), answer(200));
  const error = await failureOf(retry(() => post(server), { shouldRetry: google, baseDelay: 1 }));
  expect(retryInfo(error)).toMatchObject({ reason: 'unsafe', attempts: 2 });
  expect(server.requests).toHaveLength(2);
});

describe('google-gax over gRPC', () => {
  const PATH = '/google.cloud.location.Locations/GetLocation';
  const { Status } = gax;

  const overGrpc = ({ port }, callOptions?, clientConfig = {}) =>
    getLocation(
      gax,
      { port, clientConfig, sslCreds: gax.grpc.credentials.createInsecure() },
      callOptions,
    );

  function withRetryInfo(code, delay) {
    const protos = new gax.GoogleProtoFilesRoot().loadSync([
      'google/rpc/status.proto',
      'google/rpc/error_details.proto',
    ]);
    const encode = (type, message) => protos.lookupType(type).encode(message).finish();
    const value = encode('google.rpc.RetryInfo', { retryDelay: delay });
    const status = encode('google.rpc.Status', {
      code,
      details: [{ type_url: RETRY_INFO, value }],
    });
    return fail(code, { 'grpc-status-details-bin': status });
  }

  test.each([
    ['a quota', fail(Status.RESOURCE_EXHAUSTED), NOT_APPLIED],
    ['a missing resource', fail(Status.NOT_FOUND), PERMANENT],
    ['UNAVAILABLE', fail(Status.UNAVAILABLE), AMBIGUOUS],
    ['RetryInfo', withRetryInfo(Status.ABORTED, { seconds: 2, nanos: 5e8 }), notAppliedFor(2500)],
    ['a short RetryInfo', withRetryInfo(Status.UNAVAILABLE, { nanos: 4e7 }), ambiguousFor(40)],
  ])('%s', async (_, reply, expected) => {
    expect(await verdicts(google, overGrpc(await serveGrpc(PATH, [reply])))).toEqual(expected);
  });

  test('a refused connection', async () => {
    expect(await verdicts(google, overGrpc(await closedPort()))).toEqual(NOT_APPLIED);
  });

  const service = {
    retry_codes: { transient: ['UNAVAILABLE'] },
    methods: { GetLocation: { retry_codes_name: 'transient', timeout_millis: 60_000 } },
  };
  const retrying = { interfaces: { 'google.cloud.location.Locations': service } };

  test("retry: null switches a method's retries off", async () => {
    const sent = async (callOptions) => {
      const server = await serveGrpc(PATH, [fail(Status.UNAVAILABLE), fail(Status.NOT_FOUND)]);
      await failureOf(overGrpc(server, callOptions, retrying));
      return server.calls.length;
    };
    expect(await sent({})).toBe(2);
    expect(await sent({ retry: null })).toBe(1);
  });
});
