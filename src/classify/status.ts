import type { Diagnosis } from './diagnosis.ts';
import type { ForeignError } from './foreign.ts';

/** The HTTP status that an error carries, if any. */
export function statusOf(error: ForeignError): number | undefined {
  const { status, statusCode, response, $metadata } = error;
  return [
    status,
    statusCode,
    response?.status,
    response?.statusCode,
    $metadata?.httpStatusCode,
  ].find((value) => typeof value === 'number');
}

/** The one table of HTTP statuses, for those of 400 and above. */
export function readStatus(status: number): Omit<Diagnosis, 'after'> {
  if (status >= 500) {
    const health = status === 504 ? 'timed-out' : 'failing';
    return { retryable: status !== 501 && status !== 505, applied: 'maybe', health };
  }
  // 498 is Groq's "no capacity".
  const isThrottled = status === 429 || status === 498;
  const retryable = isThrottled || status === 408 || status === 425;
  const health = isThrottled ? 'throttled' : retryable ? 'failing' : 'well';
  return { retryable, applied: 'no', health };
}
