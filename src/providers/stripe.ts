import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { parseHint, readHeader } from '../classify/hints.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { afterHiddenRequests, type Outcome, outcomeOfSilence, outcomeOfStatus } from './outcome.ts';

interface StripeError extends ForeignError {
  /** The name of its class. */
  type?: unknown;
  /** The failure under a `StripeConnectionError`. */
  detail?: unknown;
}

/** The SDK's only record of its own retries, one of which `maxNetworkRetries: 0` leaves on. */
const RETRIED = /Request was retried/;

/**
 * `shouldRetry` for the Stripe SDK. Give the client `maxNetworkRetries: 0` and
 * `httpClient: Stripe.createFetchHttpClient()`. Use `stripe.idempotent` for a write only with an
 * `idempotencyKey` that is the same on every attempt.
 */
export const stripe: Classifier = /* @__PURE__ */ createClassifier(readError);

function readError(error: StripeError): Reading | undefined {
  if (!('rawType' in error || matches(/^Stripe\w*Error$/, error.type))) return undefined;
  const { statusCode, code, message, detail } = error;
  const headers = error.headers ?? {};
  if (typeof statusCode !== 'number') {
    const outcome = outcomeOfSilence(detail);
    return { outcome: matches(RETRIED, message) ? afterHiddenRequests(outcome) : outcome };
  }
  const advice = readHeader(headers, 'stripe-should-retry');
  const outcome = readAnswer(statusCode, code);
  return {
    // Stripe's advice assumes that the key stays the same, so it cannot make the ambiguous safe.
    outcome: outcome === 'permanent' && advice === 'true' ? 'not-applied' : outcome,
    futile: advice === 'false',
    after: parseHint(headers),
  };
}

function readAnswer(status: number, code: unknown): Outcome {
  if (code === 'rate_limit') return 'not-applied';
  // An earlier request with this key is still running.
  return status === 409 ? 'ambiguous' : outcomeOfStatus(status);
}
