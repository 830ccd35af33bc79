import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { readHeader } from '../classify/hints.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';
import { outcomeOfSilence, outcomeOfStatus } from './outcome.ts';

interface TwilioError extends ForeignError {
  /** The request, on the axios error that the SDK lets through when there is no answer. */
  config?: { headers?: object };
}

/** The SDK's errors have no `name`. A minifier renames their classes, but leaves the fields. */
const EXCEPTION = /^(RestException|TwilioServiceException)/;
const TOO_MANY_REQUESTS = 20429;

/** `shouldRetry` for the Twilio SDK. Leave the client's `autoRetry` off. */
export const twilio: Classifier = /* @__PURE__ */ createClassifier(readError);

function readError(error: TwilioError): Reading | undefined {
  const { status, code, config } = error;
  if (code === TOO_MANY_REQUESTS) return { outcome: 'not-applied' };
  const isAnswer = 'moreInfo' in error || matches(EXCEPTION, error.constructor?.name);
  if (isAnswer && typeof status === 'number') return { outcome: outcomeOfStatus(status) };
  // The operation's own use of axios fails in just the same way, perhaps after the message is sent.
  const isTwilio = readHeader(config?.headers ?? {}, 'user-agent').startsWith('twilio-node/');
  return isTwilio ? { outcome: outcomeOfSilence(error) } : undefined;
}
