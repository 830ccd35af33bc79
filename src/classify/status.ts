import type { Diagnosis } from './diagnosis.ts';
import type { ForeignError } from './foreign.ts';

/** The HTTP status that an error carries, if any. */
export function statusOf({ status, statusCode, response }: ForeignError): number | undefined {
  return [status, statusCode, response?.status].find((value) => typeof value === 'number');
}

/** The one table of HTTP statuses, for those of 400 and above. */
export function readStatus(status: number): Omit<Diagnosis, 'after'> {
  if (status >= 500) {
    const health = status === 504 ? 'timed-out' : 'failing';
    return { retryable: status !== 501 && status !== 505, applied: 'maybe', health };
  }
  const retryable = status === 408 || status === 425 || status === 429;
  const health = status === 429 ? 'throttled' : retryable ? 'failing' : 'well';
  return { retryable, applied: 'no', health };
}
