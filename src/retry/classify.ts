import { type ForeignError, isObject } from './errors.ts';
import { hasBadCertificate, isFetchFailure } from './network.ts';

/** The HTTP status that an error carries, if any. */
export function statusOf({ status, statusCode, response }: ForeignError): number | undefined {
  return [status, statusCode, response?.status].find((value) => typeof value === 'number');
}

/** The default classification: everything is retried except what will surely fail again. */
export function isRetryable(error: unknown): boolean {
  if (!isObject(error)) return true;
  // By name, because errors from another realm (a vm context, Jest) fail `instanceof`.
  const { name } = error;
  if (name === 'ReferenceError' || name === 'RangeError') return false;
  if (name === 'TypeError' && !isFetchFailure(error)) return false;
  const status = statusOf(error) ?? 0;
  if (status >= 400 && status < 500) return status === 408 || status === 425 || status === 429;
  return status !== 501 && !hasBadCertificate(error);
}
