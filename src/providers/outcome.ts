import { wasNeverSent } from '../retry/delivery.ts';
import { hasBadCertificate } from '../retry/network.ts';
import type { Diagnosis } from './classifier.ts';

export type Outcome = Diagnosis['outcome'];

/** What the status behind an SDK's error proves. With a 2xx, only the answer was lost. */
export function outcomeOfStatus(status: number): Outcome {
  if (status === 429) return 'not-applied';
  if (status === 501) return 'permanent';
  // APIs send 408 when their own work times out, not only when a request fails to arrive.
  return status < 300 || status === 408 || status >= 500 ? 'ambiguous' : 'permanent';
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
