import { describe, expect, test } from 'vitest';
import { isRetryable } from '../../src/classify/classify.ts';
import { isSocketFailure, wasNeverSent } from '../../src/classify/socket.ts';

const refused = { code: 'ECONNREFUSED' };
const reset = { code: 'ECONNRESET' };

describe('what an error proves about delivery', () => {
  test.each([
    [refused, true, true],
    [{ code: 'ENOTFOUND' }, true, true],
    [{ code: 'UND_ERR_CONNECT_TIMEOUT' }, true, true],
    [{ cause: { cause: refused } }, true, true],
    [{ code: 'ETIMEDOUT', syscall: 'connect' }, true, true],
    [{ code: 'ETIMEDOUT', syscall: 'read' }, false, true],
    [{ code: 'EHOSTUNREACH' }, false, true],
    [{ ...reset, syscall: 'connect' }, false, true],
    [{ code: 'EPIPE' }, false, true],
    [{ ...reset, message: 'Client network socket disconnected before secure TLS' }, true, true],
    [{ message: 'Upstream: Client network socket disconnected before secure TLS' }, false, false],
    [{ ...refused, errors: [refused, refused] }, true, true],
    [{ ...refused, errors: [refused, reset] }, false, true],
    [{ ...reset, errors: [] }, false, true],
    [{ errors: [refused] }, false, false],
    [{ message: 'ECONNREFUSED' }, false, false],
    ['ECONNREFUSED', false, false],
    [null, false, false],
  ])('%j: never sent %s, a socket failure %s', (error, neverSent, socketFailure) => {
    expect([wasNeverSent(error), isSocketFailure(error)]).toEqual([neverSent, socketFailure]);
  });

  test.each([
    'ENOTFOUND',
    'FailedToOpenSocket',
    'ETIMEDOUT',
    'ENETDOWN',
    'ECONNRESET',
    'UND_ERR_BODY_TIMEOUT',
  ])('a code that merely contains %s proves nothing', (known) => {
    for (const code of [`UPSTREAM_${known}`, `${known}_UPSTREAM`]) {
      const error = { code, syscall: 'connect' };
      expect([wasNeverSent(error), isSocketFailure(error)]).toEqual([false, false]);
    }
  });
});

test.each([
  [{ code: 'ECONNRESET' }, true],
  [{ code: 'ConnectionClosed' }, true],
  [{ code: 'ERR_INVALID_ARG_TYPE' }, false],
  [{ code: 'BAD_ENCODING' }, false],
  [{ code: 'EXpected' }, false],
  [{ message: 'Cannot read the field terminated' }, false],
  [{ message: 'fetch failed', cause: { code: 'UNABLE_TO_VERIFY_LEAF_SIGNATURE' } }, false],
  [{ message: 'fetch failed', cause: { code: 'DEPTH_ZERO_SELF_SIGNED_CERT' } }, false],
  [{ message: 'error sending request: invalid peer certificate: Expired' }, false],
  [{ message: 'fetch failed', cause: { message: 'redirect count exceeded' } }, false],
  [{ message: 'fetch failed', cause: { message: 'unexpected redirect' } }, false],
  [{ message: 'fetch failed', cause: { message: 'getaddrinfo failed for redirect.test' } }, true],
])('a TypeError with %j is retried: %s', (fields, retried) => {
  expect(isRetryable(Object.assign(new TypeError('failed'), fields))).toBe(retried);
});
