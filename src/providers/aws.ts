import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { parseHint } from '../classify/hints.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { afterHiddenRequests, type Outcome, outcomeOfSilence, outcomeOfStatus } from './outcome.ts';

interface AwsError extends ForeignError {
  /** The SDK adds this to socket errors too. */
  $metadata?: {
    httpStatusCode?: number;
    attempts?: number;
    clockSkewCorrected?: boolean;
    credentialsInvalidated?: boolean;
  };
  CancellationReasons?: { Code?: string }[];
}

/** Refusals that pass, which most services send as a 400 and S3 as a 503. */
const TURNED_AWAY =
  /Throttl|^(SlowDown|(Bandwidth|Request)LimitExceeded|PriorRequestNotComplete|(LimitExceeded|ProvisionedThroughputExceeded|TooManyRequests|TransactionConflict)Exception)$/;

/** Sent as a 400, though the work may be under way. */
const UNFINISHED = /^(RequestTimeout(Exception)?|TransactionInProgressException)$/;

/** Why DynamoDB cancels a transaction that may pass next time. `None` is an item without fault. */
const PASSING_CANCELLATION =
  /^(None|TransactionConflict|ThrottlingError|ProvisionedThroughputExceeded)$/;

/** Only its wording tells `connectionTimeout` from a timeout after the request was sent. */
const CONNECT_TIMEOUT = /did not establish a connection/;

/** `shouldRetry` for the AWS SDK v3. Give the client `maxAttempts: 1`. */
export const aws: Classifier = /* @__PURE__ */ createClassifier(readError);

function readError(error: AwsError): Reading | undefined {
  if (!error.$metadata) return undefined;
  const { httpStatusCode, attempts = 1 } = error.$metadata;
  const outcome = httpStatusCode ? readAnswer(error, httpStatusCode) : readSilence(error);
  return {
    outcome: attempts > 1 ? afterHiddenRequests(outcome) : outcome,
    after: parseHint(error.$response?.headers),
  };
}

function readAnswer(error: AwsError, status: number): Outcome {
  const { name, $retryable, $metadata, CancellationReasons } = error;
  if (matches(TURNED_AWAY, name) || $retryable?.throttling) return 'not-applied';
  if (matches(UNFINISHED, name)) return 'ambiguous';
  const outcome = outcomeOfStatus(status);
  // The SDK flags a corrected clock on any error, a 500 too, so these only lift a plain refusal.
  const mayPassNextTime =
    $retryable ||
    $metadata?.clockSkewCorrected ||
    $metadata?.credentialsInvalidated ||
    CancellationReasons?.every(({ Code }) => matches(PASSING_CANCELLATION, Code));
  return outcome === 'permanent' && mayPassNextTime ? 'not-applied' : outcome;
}

function readSilence(error: AwsError): Outcome {
  // An abort's cause is the signal's reason, which tells of some earlier attempt.
  if (error.name === 'AbortError') return 'ambiguous';
  return matches(CONNECT_TIMEOUT, error.message) ? 'not-applied' : outcomeOfSilence(error);
}
