import { type ForeignError, isObject } from '../classify/foreign.ts';
import { readHeader } from '../classify/hints.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { afterHiddenRequests, type Outcome, outcomeOfSilence, outcomeOfStatus } from './outcome.ts';

interface CosmosError extends ForeignError {
  substatus?: number;
  retryAfterInMs?: number;
  diagnostics?: {
    clientSideRequestStatistics?: {
      retryDiagnostics?: { failedAttempts?: { statusCode: unknown }[] };
    };
  };
}

/** The SDK adds this header to the error of every request, answered or not. */
const SDK_MARK = 'x-ms-throttle-retry-count';

/** With several write regions, the SDK resends even a write after one of these. */
const FAILS_OVER: unknown[] = [503, 'REQUEST_SEND_ERROR'];

const GONE = 410;
const RETRY_WITH = 449;
/** Substatuses: a 403 while the write region changes, and a 404 from a replica that lags. */
const WRITE_FORBIDDEN = 3;
const SESSION_NOT_AVAILABLE = 1002;

/**
 * `shouldRetry` for @azure/cosmos. Give the client
 * `connectionPolicy: { retryOptions: { maxRetryAttemptCount: 0 } }`.
 */
export const cosmos: Classifier = /* @__PURE__ */ createClassifier(readError);

function readError(error: CosmosError): Reading | undefined {
  const { code, substatus, retryAfterInMs, headers, diagnostics } = error;
  const isMarked = isObject(headers) && readHeader(headers, SDK_MARK);
  if (!isMarked && substatus === undefined && retryAfterInMs === undefined) return undefined;
  const outcome = typeof code === 'number' ? readAnswer(code, substatus) : outcomeOfSilence(error);
  const earlier = diagnostics?.clientSideRequestStatistics?.retryDiagnostics?.failedAttempts;
  const wasResent = earlier?.some(({ statusCode }) => FAILS_OVER.includes(statusCode));
  return { outcome: wasResent ? afterHiddenRequests(outcome) : outcome, after: retryAfterInMs };
}

function readAnswer(status: number, substatus: number | undefined): Outcome {
  const isPassing =
    status === RETRY_WITH ||
    (status === 403 && substatus === WRITE_FORBIDDEN) ||
    (status === 404 && substatus === SESSION_NOT_AVAILABLE);
  if (isPassing) return 'not-applied';
  return status === GONE ? 'ambiguous' : outcomeOfStatus(status);
}
