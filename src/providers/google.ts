import { type ForeignError, isObject, matches } from '../classify/foreign.ts';
import { parseHint, parseWait } from '../classify/hints.ts';
import { statusOf } from '../classify/status.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { diagnoseGrpc, diagnoseStatus } from './grpc.ts';
import { afterHiddenRequests, type Outcome, outcomeOfSilence, outcomeOfStatus } from './outcome.ts';

/** A `GaxiosError`, or the `ApiError` of Cloud Storage's client or of @google/genai. */
interface RestError extends ForeignError {
  config?: { url?: unknown; retryConfig?: { currentRetryAttempt?: number } };
  response?: (ForeignError & { redirected?: boolean }) | null;
}

/** What Google's APIs put under `error` in a response. */
interface Problem {
  status?: unknown;
  errors?: { reason?: unknown }[];
  details?: { retryDelay?: string }[];
}

/** Drive, Gmail, BigQuery and others throttle with a 403. */
const RATE_LIMITED = /^(userR|r)ateLimitExceeded$/;

/** Cloud Storage's client lets node-fetch's error through. Only the path shows whose it is. */
const STORAGE_UNANSWERED = /^request to https?:\/\/[^/]+(\/upload)?\/storage\/v1\/b\b/;

const CANCELLED = 499;

/**
 * `shouldRetry` for Google's clients, over REST or gRPC. Switch off their own retries: `retry: null`
 * for a call through google-gax, `retry: false` for gaxios, `autoRetry: false` for Cloud Storage.
 */
export const google: Classifier = /* @__PURE__ */ createClassifier(readError);

function readError(error: ForeignError): Reading | undefined {
  const className: unknown = error.constructor?.name;
  if (isGaxiosError(error) || matches(/^ApiError/, className)) {
    return diagnoseRest(error as RestError);
  }
  if (matches(STORAGE_UNANSWERED, error.message)) return { outcome: outcomeOfSilence(error) };
  if (!matches(/^GoogleError/, className)) return diagnoseGrpc(error);
  // Over REST, newer releases of google-gax wrap gaxios's error, which is the more telling.
  return isGaxiosError(error.cause)
    ? diagnoseRest(error.cause as RestError)
    : diagnoseStatus(error);
}

function isGaxiosError(error: unknown): boolean {
  return isObject(error) && Symbol.for('gaxios-gaxios-error') in error;
}

function diagnoseRest(error: RestError): Reading {
  const { response, config } = error;
  // @google/genai keeps no response: only its status, and its body as the message.
  const answer: RestError['response'] = response ?? (readProblem(error.message) && error);
  const status = answer && statusOf(answer);
  // gaxios has the body in `data`, or in the message if it was a stream; Cloud Storage in `body`.
  const bodies = [response?.data, error.message, response?.body];
  const problem = bodies.map(readProblem).find(Boolean) ?? {};
  const outcome = status ? readAnswer(status, problem) : outcomeOfSilence(error);
  // Only the message tells which URL was unreachable: the first, or one that a redirect led to.
  const isFirstHop = answer
    ? !answer.redirected
    : String(error.message).startsWith(`request to ${config?.url} failed`);
  const isOnlyRequest = isFirstHop && !config?.retryConfig?.currentRetryAttempt;
  const delay = problem.details?.find((detail) => detail.retryDelay)?.retryDelay;
  return {
    outcome: isOnlyRequest ? outcome : afterHiddenRequests(outcome),
    after: parseWait(String(delay)) || parseHint(response?.headers, status ?? undefined),
  };
}

function readAnswer(status: number, problem: Problem): Outcome {
  if (status === CANCELLED) return 'ambiguous';
  const isPassing =
    (status === 403 && problem.errors?.some(({ reason }) => matches(RATE_LIMITED, reason))) ||
    (status === 409 && problem.status === 'ABORTED');
  return isPassing ? 'not-applied' : outcomeOfStatus(status);
}

/** A proxy's body can be anything at all. */
function readProblem(body: unknown): Problem | undefined {
  try {
    const { status, errors, details } = (typeof body === 'string' ? JSON.parse(body) : body).error;
    const objects = (list: unknown) => (Array.isArray(list) ? list.map(Object) : []);
    return { status, errors: objects(errors), details: objects(details) };
  } catch {
    return undefined;
  }
}
