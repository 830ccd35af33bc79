import type { Attempt } from '../retry/attempt.ts';
import { isRetryable } from '../retry/classify.ts';
import { isObject, NotReadyError, permanent } from '../retry/errors.ts';
import type { Gate } from '../retry/gate.ts';
import { shareEntry } from '../retry/ledger.ts';
import { execute } from '../retry/loop.ts';
import { isFetchFailure } from '../retry/network.ts';
import { refuse } from '../retry/rules.ts';
import { Cancellation } from './cancellation.ts';
import { asUnsafe, cannotBeSent, neverConnected } from './doubt.ts';
import type { HttpPolicy, ResponseVerdict } from './options.ts';
import type { Outgoing } from './outgoing.ts';
import { canFollowByHand, isRedirect, nextHop } from './redirect.ts';
import { buffered, cancel, markAnswerUnsafe, relabel, shortened } from './response.ts';
import { isFailure, isTransient, ResponseError, showsNotApplied } from './status.ts';
import { Upload } from './upload.ts';

/** One call of the retrying `fetch`: what an attempt is, what it proves, and what it leaves open. */
export class Exchange {
  readonly #outgoing: Outgoing;
  readonly #policy: HttpPolicy;
  readonly #fetch: typeof fetch;
  readonly #upload: Upload;
  readonly #cancellation: Cancellation;
  /** The latest attempt's response, and if it is a failure, its error and whether to retry it. */
  #response: Response | undefined;
  #failure: ResponseError | undefined;
  #verdict: ResponseVerdict;
  /** Stops the reading of a shortened response. */
  #reading: AbortController | undefined;

  /** `policy` is this request's own copy, and is changed here. */
  constructor(outgoing: Outgoing, policy: HttpPolicy, send: typeof fetch) {
    const { maxAttempts, onRetry, until } = policy;
    if (until && !outgoing.isRepeatable) refuse('until needs a request that is safe to repeat');
    this.#outgoing = outgoing;
    this.#policy = policy;
    this.#fetch = send;
    this.#upload = new Upload(outgoing, policy, () => {
      policy.maxAttempts = maxAttempts;
    });
    if (!this.#upload.isReplayable) policy.maxAttempts = 1;

    const signals = [outgoing.signal, policy.signal].filter((signal) => !!signal);
    this.#cancellation = new Cancellation(signals, outgoing.request);
    policy.signal = this.#cancellation.signal;
    policy.classify = (error) => (this.#isOwn(error) ? this.#verdict : isRetryable(error));
    policy.onRetry = (event) => {
      this.#freeSocket(event.error);
      return onRetry?.(event);
    };
  }

  async run(gate: Gate): Promise<Response> {
    let result: unknown;
    try {
      result = await execute((attempt) => this.#attempt(attempt), this.#policy, gate);
    } catch (thrown) {
      const error = this.#cancellation.inDoubt ? asUnsafe(thrown) : thrown;
      if (error instanceof NotReadyError) result = error.value;
      if (!this.#isOwn(error)) throw error;
      result = error.response;
      shareEntry(error, error.response);
    } finally {
      this.#finish(result as Response | undefined);
    }
    return result as Response;
  }

  async #attempt(attempt: Attempt): Promise<Response> {
    this.#discard();
    const outgoing = this.#outgoing;
    const cancellation = this.#cancellation;
    const { buffer, shouldRetry, until } = this.#policy;
    const signal = attempt.signalIfAbortable ?? null;
    if (attempt.controller) cancellation.attach(attempt.controller, outgoing.isRepeatable);
    const body = await this.#upload.next();
    signal?.throwIfAborted();

    // From here a write is in doubt, until something shows that it was not applied.
    const wasInDoubt = cancellation.inDoubt;
    cancellation.inDoubt = !outgoing.isIdempotent;

    // A refused connection says nothing about a hop before it, so a write's first hop goes alone.
    const { redirect = outgoing.request?.redirect ?? 'follow' } = outgoing.init;
    const byHand =
      cancellation.inDoubt &&
      redirect === 'follow' &&
      this.#upload.isReplayable &&
      canFollowByHand(outgoing);
    let response: Response | undefined;
    let answer: ResponseVerdict;
    let verdict: ResponseVerdict;
    try {
      const init = Object.assign({}, outgoing.init);
      if (body != null) init.body = body;
      if (signal) init.signal = signal;
      if (byHand) init.redirect = 'manual';
      const send = this.#fetch;
      response = await send(outgoing.input, init);
      if (byHand && isRedirect(response)) response = await this.#follow(response, signal);
      if (this.#policy.shouldRetryResponse) answer = await this.#ask(response);
      verdict = answer ?? isTransient(response, outgoing, attempt.attempt);
      if (buffer && !verdict && !isFailure(response)) response = await buffered(response);
      signal?.throwIfAborted();
    } catch (error) {
      cancel(response?.body);
      if (outgoing.isIdempotent) throw error;
      const atFirstHop = !response && !signal?.aborted && (byHand || redirect !== 'follow');
      const isHopeless = atFirstHop && cannotBeSent(error);
      if (isHopeless || (atFirstHop && neverConnected(error, body)))
        cancellation.inDoubt = wasInDoubt;
      throw isHopeless ? permanent(error) : this.#guard(error);
    }

    this.#response = response;
    if (cancellation.inDoubt && showsNotApplied(response, !!answer && outgoing.trustsCallback))
      cancellation.inDoubt = wasInDoubt;
    // `shouldRetry` has its say on any bad status, unless that is `until`'s to judge.
    const isDisputed = shouldRetry && !until && answer === undefined && response.status >= 400;
    if (!verdict && !isDisputed && !isFailure(response)) return response;
    this.#verdict = verdict;
    this.#failure = new ResponseError(response);
    throw this.#guard(this.#failure);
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
      return await this.#policy.shouldRetryResponse?.(response);
    } catch (error) {
      // A body that is cut while the callback reads it is the network's fault.
      const isCut = isObject(error) && (isFetchFailure(error) || error.name === 'TimeoutError');
      throw isCut ? error : permanent(error);
    }
  }

  /** Makes `error` the end of this call if another attempt could apply the write again. */
  #guard(error: unknown): unknown {
    return this.#cancellation.inDoubt && !this.#outgoing.isRepeatable ? asUnsafe(error) : error;
  }

  #isOwn(error: unknown): error is ResponseError {
    return !!error && error === this.#failure;
  }

  /** Before a wait. The response stays readable, in case no retry follows. */
  #freeSocket(error: unknown): void {
    if (!this.#response) return;
    this.#reading = new AbortController();
    this.#response = shortened(this.#response, this.#reading.signal);
    if (this.#isOwn(error)) error.response = this.#response;
    if (error instanceof NotReadyError) error.value = this.#response;
  }

  /** Closes whatever the latest attempt still has open. */
  #discard(): void {
    if (this.#reading) this.#reading.abort();
    else cancel(this.#response?.body);
    this.#upload.closeStreams();
    this.#response = this.#reading = undefined;
  }

  #finish(result: Response | undefined): void {
    const response = this.#response;
    // A fallback may hand over the response, or only its body.
    const isHandedOver = response && (result === response || result?.body === response.body);
    if (!isHandedOver) this.#discard();
    else if (this.#cancellation.inDoubt) markAnswerUnsafe(response);
    this.#upload.stopRecording();
    this.#cancellation.release(this.#response);
  }
}
