import { diagnose, withVerdict } from '../classify/classify.ts';
import type { Diagnosis, Quota } from '../classify/diagnosis.ts';
import { isObject } from '../classify/foreign.ts';
import { isFetchFailure } from '../classify/network.ts';
import type { Adapter } from '../retry/adapter.ts';
import { type Attempt, signalsAround } from '../retry/attempt.ts';
import { systemClock } from '../retry/clock.ts';
import { NotReadyError, permanent } from '../retry/errors.ts';
import { checkVerdict } from '../retry/failure.ts';
import type { Dependency, Sample } from '../retry/limiter.ts';
import { execute } from '../retry/loop.ts';
import type { CallDetails } from '../retry/options.ts';
import { shareOutcome } from '../retry/outcome.ts';
import { refuse } from '../retry/rules.ts';
import { owners } from '../retry/scope.ts';
import { Write } from '../retry/write.ts';
import { relayAborts } from './download-abort.ts';
import type { HttpPolicy, ResponseVerdict } from './options.ts';
import type { Credential } from './origin-pacer.ts';
import type { Outgoing } from './outgoing.ts';
import { canFollowByHand, isRedirect, nextHop } from './redirect.ts';
import { buffered, cancel, peek, relabel, shortened } from './response.ts';
import { resumable } from './resume.ts';
import { sendWithTimeout } from './send-timeout.ts';
import {
  diagnoseResponse,
  isStillRunning,
  needsBody,
  ResponseError,
  showsNotApplied,
} from './status.ts';
import { cannotBeSent, neverConnected } from './unsent.ts';
import { Upload } from './upload.ts';
import { markCauseUnsafe, watchAnswer } from './write-answer.ts';

/** One call of the retrying `fetch`: what an attempt is, what it proves, and what it leaves open. */
export class Exchange implements Adapter<Response> {
  readonly isWrite: boolean;
  twin?: () => Exchange;
  readonly #outgoing: Outgoing;
  readonly #policy: HttpPolicy;
  readonly #fetch: typeof fetch;
  readonly #upload: Upload;
  /** Kept for a write, and for a request with the caller's own key, which is none but takes effect. */
  #write: Write | undefined;
  /** The latest attempt's controller and response, and the diagnosis of a response that failed it. */
  #attempt: Attempt | undefined;
  #controller: AbortController | undefined;
  #response: Response | undefined;
  #diagnosis: Diagnosis | undefined;
  /** The exchange that made this one's hedge. */
  #twin: Exchange | undefined;
  /** What the latest response says is left. */
  #quota: Quota | undefined;
  /** The 409s that have met a resent key. */
  #conflicts = 0;
  /** Stops the reading of a shortened response. */
  #reading: AbortController | undefined;

  constructor(outgoing: Outgoing, policy: HttpPolicy, send: typeof fetch) {
    if (policy.until && !outgoing.isRepeatable)
      refuse('until needs a request that is safe to repeat');
    this.isWrite = !outgoing.isIdempotent;
    this.#outgoing = outgoing;
    this.#policy = policy;
    this.#fetch = send;
    this.#upload = new Upload(outgoing, policy);
    if (policy.hedge && outgoing.isRead && outgoing.isIdempotent && this.#upload.isReplayable) {
      this.twin = () => {
        this.#twin = new Exchange(outgoing, policy, send);
        return this.#twin;
      };
    }
  }

  async run(dependency: Dependency): Promise<Response> {
    let result: unknown;
    try {
      result = await execute(this, this.#policy, dependency);
    } catch (error) {
      if (error instanceof NotReadyError) result = error.value;
      // `fetch` cancels the stream of an aborted request, but may never have been given it.
      if (this.#outgoing.signal?.aborted) cancel(this.#outgoing.init.body as object, error);
      if (this.isWrite && this.#mayHaveApplied) markCauseUnsafe(error);
      if (!this.#isOwn(error)) throw error;
      result = error.response;
      shareOutcome(error, error.response);
      // Not made resumable, since `retryInfo` and the calls around this one know it by identity.
      return error.response;
    } finally {
      this.#finish(result as Response | undefined);
      if (this.#twin) this.#twin.#finish(result as Response | undefined);
    }
    const winner = this.#twin && result === this.#twin.#response ? this.#twin : this;
    if (!result || result !== winner.#response || this.#policy.buffer) return result as Response;
    const signal = winner.#controller?.signal;
    const origin = {
      outgoing: this.#outgoing,
      policy: this.#policy,
      dependency,
      send: this.#fetch,
      signal,
    };
    return resumable(result as Response, origin);
  }

  async attempt(attempt: Attempt): Promise<Response> {
    this.#discard();
    const outgoing = this.#outgoing;
    const { buffer, shouldRetry, until, clock = systemClock } = this.#policy;
    const signal = attempt.signalIfAbortable ?? null;
    this.#attempt = attempt;
    this.#controller = attempt.controller;
    this.#write ??= attempt.write ?? (outgoing.key ? new Write('pending', undefined) : undefined);
    const write = this.#write;
    const body = await this.#upload.next();
    signal?.throwIfAborted();

    // From here a write is in doubt, until something shows that it was not applied.
    const before = write?.state ?? 'pending';
    write?.set('unknown');

    // A refused connection says nothing about a hop before it, so a write's first hop goes alone.
    const { redirect = outgoing.request?.redirect ?? 'follow' } = outgoing.init;
    const byHand =
      this.isWrite &&
      redirect === 'follow' &&
      this.#upload.isReplayable &&
      canFollowByHand(outgoing);
    let response: Response | undefined;
    let answer: ResponseVerdict;
    let diagnosis: Diagnosis | undefined;
    try {
      const init = Object.assign({}, outgoing.init);
      if (body != null) init.body = body;
      if (signal) init.signal = signal;
      if (byHand) init.redirect = 'manual';
      const send = this.#fetch;
      const reader = (this.#policy.account as Credential | undefined)?.quotaReader;
      const sent = reader?.begin(clock.now());
      try {
        response = await (this.#policy.sendTimeout
          ? sendWithTimeout(send, outgoing, init, attempt)
          : send(outgoing.input, init));
      } finally {
        reader?.end();
      }
      if (byHand && isRedirect(response)) response = await this.#follow(response, signal);
      const quota = sent && reader?.read(response, sent);
      if (this.#policy.shouldRetryResponse) answer = await this.#ask(response);
      if (answer || response.status >= 400) diagnosis = diagnoseResponse(response);
      if (buffer && !answer && isAnswer(diagnosis)) response = await buffered(response);
      signal?.throwIfAborted();
      this.#quota = quota;
    } catch (error) {
      cancel(response?.body);
      const atFirstHop = !response && !signal?.aborted && (byHand || redirect !== 'follow');
      const isHopeless = this.isWrite && atFirstHop && cannotBeSent(error);
      if (isHopeless || (atFirstHop && neverConnected(error, body))) write?.set(before);
      throw isHopeless ? permanent(error) : error;
    }

    this.#response = response;
    if (write && showsNotApplied(response, !!answer && outgoing.trustsCallback)) write.set(before);
    else if (!diagnosis) write?.set('applied');
    if (!diagnosis) return response;

    if (needsBody(response)) {
      diagnosis = diagnoseResponse(response, await peek(response, clock));
    } else if (response.status === 409 && outgoing.key && before === 'unknown') {
      const isRunning = isStillRunning(response, await peek(response, clock), !this.#conflicts++);
      if (isRunning) diagnosis = { ...diagnosis, retryable: true, health: 'failing' };
    }
    signal?.throwIfAborted();
    // `shouldRetry` has its say on any bad status, unless that is `until`'s to judge.
    const isDisputed = shouldRetry && !until && answer === undefined;
    if (!answer && !isDisputed && isAnswer(diagnosis)) return response;
    const failure = new ResponseError(response);
    this.#diagnosis = withVerdict(
      answer ? { ...diagnosis, nested: false } : diagnosis,
      answer,
      failure,
    );
    throw failure;
  }

  sample(): Sample | undefined {
    return this.#quota && { health: 'well', quota: this.#quota };
  }

  diagnose(error: unknown): Diagnosis {
    const diagnosis = {
      ...((this.#isOwn(error) && this.#diagnosis) || diagnose(error)),
      quota: this.#quota,
    };
    if (this.#mayHaveApplied && !this.#outgoing.isRepeatable) {
      return withVerdict(diagnosis, 'unsafe', error);
    }
    return this.#upload.isReplayable ? diagnosis : { ...diagnosis, noRetry: 'exhausted' };
  }

  /** Frees the socket before a wait. The response stays readable, in case no retry follows. */
  cleanUp(error: unknown, isLast: boolean): void {
    if (this.#twin) this.#twin.#discard();
    if (isLast || !this.#response) return;
    const isOwn = this.#isOwn(error);
    this.#reading = new AbortController();
    this.#response = shortened(this.#response, this.#reading.signal);
    if (isOwn) error.response = this.#response;
    if (error instanceof NotReadyError) error.value = this.#response;
  }

  describe(): CallDetails {
    const { method, url, key } = this.#outgoing;
    return {
      method: method.toUpperCase(),
      origin: url?.origin,
      ...(key && { idempotencyKey: key }),
      ...((this.isWrite || key) && { mayHaveApplied: this.#mayHaveApplied }),
    };
  }

  get #mayHaveApplied(): boolean {
    return this.#write?.state === 'unknown' || this.#write?.state === 'applied';
  }

  async #follow(redirect: Response, signal: AbortSignal | null): Promise<Response> {
    cancel(redirect.body);
    const { url, init, keepsBody, labels } = nextHop(this.#outgoing, redirect);
    const body = keepsBody ? await this.#upload.next() : null;
    const send = this.#fetch;
    return relabel(await send(url, { ...init, body, signal }), labels);
  }

  async #ask(response: Response): Promise<ResponseVerdict> {
    try {
      const answer = await this.#policy.shouldRetryResponse?.(response);
      if (answer === ('unsafe' as unknown)) refuse("shouldRetryResponse cannot return 'unsafe'");
      return checkVerdict(answer, 'shouldRetryResponse') as ResponseVerdict;
    } catch (error) {
      // A body that is cut while the callback reads it is the network's fault.
      const isCut = isObject(error) && (isFetchFailure(error) || error.name === 'TimeoutError');
      throw isCut ? error : permanent(error);
    }
  }

  #isOwn(error: unknown): error is ResponseError {
    return error instanceof ResponseError && error.response === this.#response;
  }

  /** Closes whatever the latest attempt still has open. */
  #discard(): void {
    if (this.#reading) this.#reading.abort();
    else cancel(this.#response?.body);
    this.#upload.closeStreams();
    this.#response = this.#reading = this.#quota = undefined;
  }

  #finish(result: Response | undefined): void {
    const response = this.#response;
    // A fallback may hand over the response, or only its body.
    const isHandedOver = response && (result === response || result?.body === response.body);
    this.#upload.stopRecording();
    if (isHandedOver) this.#handOver(response);
    else this.#discard();
  }

  /** The caller's aborts still reach the download, and a write's answer may yet prove unreadable. */
  #handOver(response: Response): void {
    const write = this.isWrite && this.#mayHaveApplied ? this.#write : undefined;
    const controller = this.#controller;
    // A pooled socket keeps the scope that it was opened in, which must not lead to an abort's reason.
    if (this.#attempt) this.#attempt.controller = undefined;
    if (controller && response.body) {
      const abort = abortDownload.bind(undefined, controller, write);
      relayAborts(signalsAround(this.#policy), response.body, {
        abort,
        request: this.#outgoing.request,
      });
    }
    if (write) watchAnswer(response, write);
  }
}

/** Whether a response is the caller's answer, as a 404 is, and no failure. */
function isAnswer(diagnosis: Diagnosis | undefined): boolean {
  return !diagnosis || diagnosis.health === 'well';
}

/** Not a closure in `Exchange`, which would keep the whole call alive for as long as the body. */
function abortDownload(
  controller: AbortController,
  write: Write | undefined,
  reason: unknown,
): void {
  write?.reportTo(owners.get(reason as object));
  controller.abort(reason);
}
