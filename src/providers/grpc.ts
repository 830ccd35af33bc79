import { matches } from '../classify/foreign.ts';
import { type Classifier, createClassifier, type Reading } from './classifier.ts';

interface GrpcError {
  code?: unknown;
  details?: unknown;
  metadata?: { getMap?(): Record<string, unknown> };
  /** google-gax decodes the status's details into this. `seconds` is a `Long`. */
  statusDetails?: { retryDelay?: { seconds?: unknown; nanos?: number } | null }[];
}

const CANCELLED = 1;
const UNKNOWN = 2;
const DEADLINE_EXCEEDED = 4;
const RESOURCE_EXHAUSTED = 8;
const ABORTED = 10;
const INTERNAL = 13;
const UNAVAILABLE = 14;
const DATA_LOSS = 15;

/** `UNAVAILABLE` also means a connection lost in mid-call. Only grpc-js's wording tells which. */
const NEVER_STARTED =
  /^((\w+: )?No connection established|Name resolution failed|Stream refused by server)/;

/** `RESOURCE_EXHAUSTED` is no refusal when it is the answer that was too large, or was cut off. */
const TOO_LARGE = /larger than|exceeds maximum size/;
const CUT_OFF = /^Bandwidth exhausted/;

/** `shouldRetry` for @grpc/grpc-js. Give the client `'grpc.enable_retries': 0`. */
export const grpc: Classifier = /* @__PURE__ */ createClassifier(diagnoseGrpc);

export function diagnoseGrpc(error: GrpcError): Reading | undefined {
  const trailers = error.metadata?.getMap?.();
  return trailers && diagnoseStatus(error, trailers);
}

/** Reads a gRPC status, which google-gax also makes of a REST answer. */
export function diagnoseStatus(
  { code, details, statusDetails }: GrpcError,
  trailers: Record<string, unknown> = {},
): Reading | undefined {
  if (typeof code !== 'number') return undefined;
  // A server that passes on the error of its own downstream call is given away by its trailers.
  const isLocal = Object.keys(trailers).length === 0;
  const diagnosis = readCode(code, details, isLocal);

  const pushback = trailers['grpc-retry-pushback-ms'];
  if (pushback !== undefined) {
    // Anything but a number of milliseconds is the server's way of saying "do not retry".
    return matches(/^\d+$/, pushback)
      ? { ...diagnosis, after: Number(pushback) }
      : { ...diagnosis, futile: true };
  }
  const delay = statusDetails?.find((detail) => detail.retryDelay)?.retryDelay;
  if (!delay) return diagnosis;
  return { ...diagnosis, after: Number(delay.seconds ?? 0) * 1000 + (delay.nanos ?? 0) / 1e6 };
}

function readCode(code: number, details: unknown, isLocal: boolean): Reading {
  switch (code) {
    case ABORTED:
      return { outcome: 'not-applied' };
    case RESOURCE_EXHAUSTED:
      if (matches(TOO_LARGE, details)) return { outcome: 'ambiguous', futile: true };
      return { outcome: matches(CUT_OFF, details) ? 'ambiguous' : 'not-applied' };
    case UNAVAILABLE:
      return { outcome: isLocal && matches(NEVER_STARTED, details) ? 'not-applied' : 'ambiguous' };
    case UNKNOWN:
    case DEADLINE_EXCEEDED:
    case INTERNAL:
      return { outcome: 'ambiguous' };
    case CANCELLED:
    case DATA_LOSS:
      return { outcome: 'ambiguous', futile: true };
    default:
      return { outcome: 'permanent' };
  }
}
