import { hasBadCertificate } from '../classify/network.ts';
import { wasNeverSent } from '../classify/socket.ts';
import { readStatus } from '../classify/status.ts';
import type { Reading } from './classifier.ts';

export type Outcome = Reading['outcome'];

/** What the status behind an SDK's error proves. With a 2xx, only the answer was lost. */
export function outcomeOfStatus(status: number): Outcome {
  // APIs send 408 when their own work times out, not only when a request fails to arrive.
  if (status < 300 || status === 408) return 'ambiguous';
  const { retryable, applied } = readStatus(status);
  if (!retryable) return 'permanent';
  return applied === 'no' ? 'not-applied' : 'ambiguous';
}

/** What the failure of a request that got no answer proves. */
export function outcomeOfSilence(failure: unknown): Outcome {
  if (hasBadCertificate(failure)) return 'permanent';
  return wasNeverSent(failure) ? 'not-applied' : 'ambiguous';
}

/** A refusal speaks only for the last request. If the SDK sent others first, one may have landed. */
export function afterHiddenRequests(outcome: Outcome): Outcome {
  return outcome === 'not-applied' ? 'ambiguous' : outcome;
}
