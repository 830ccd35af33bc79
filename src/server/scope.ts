import { isRead, REQUEST_TIMED_OUT } from '../http/protocol.ts';
import { type CallEnding, currentScope, type EndedCall, type Scope } from '../retry/scope.ts';
import { RequestScope } from '../retry/with-scope.ts';
import type { RequestScopeOptions } from './options.ts';

/** Nine digits are eleven days. Anything longer is no deadline. */
const MILLISECONDS = /^\d{1,9}(\.\d+)?$/;

/** What is kept back of a caller's time, for the answer to reach it: a share, up to so many ms. */
const MARGIN = 0.1;
const LONGEST_MARGIN = 500;

/** After these another replica might succeed, or nobody is waiting. */
const LEFT_TO_CALLER = ['stopped', 'circuit-open', 'aborted'];

/**
 * A scope that may never be closed, and so keeps its timer only while a call is inside it. Every
 * request makes one, so here too fields are only declared.
 */
class ServerScope extends RequestScope {
  /** The request that it serves, until it is closed. */
  declare request: object | undefined;

  constructor(request: object, options: RequestScopeOptions, parent: Scope | undefined) {
    super(options, parent);
    this.isLimited = true;
    this.request = request;
  }

  override listen(listener: () => void): () => void {
    const unsubscribe = super.listen(listener);
    return () => {
      unsubscribe();
      if (!this.listeners?.size) this.stopWatching();
    };
  }

  override close(): void {
    // Timers and pooled sockets keep the scope that they were made in.
    this.request = undefined;
    super.close();
  }
}

/** The scope of one incoming request, which also knows what a 5xx is to tell the caller. */
export abstract class IncomingScope extends ServerScope {
  declare private callerDeadline: CallerDeadline | undefined;
  /** Whether a call has given up after retrying, or after a service further down has. */
  declare private hasRetried?: boolean;
  /** Whether the caller's retries would only repeat those of a call that had no fallback. */
  declare private isSpent?: boolean;

  /** `timeoutHeader` is what the caller sent, which can be anything. */
  constructor(request: object, options: RequestScopeOptions, timeoutHeader: unknown) {
    // Any other scope is left over from whatever started the server, or from an earlier request.
    super(request, options, isServing(request) ? (currentScope() as Scope) : undefined);
    if (typeof timeoutHeader !== 'string' || !MILLISECONDS.test(timeoutHeader)) return;
    const asked = Number(timeoutHeader);
    const timeout = asked - Math.min(asked * MARGIN, LONGEST_MARGIN);
    if (timeout < (options.timeout ?? Infinity))
      this.callerDeadline = new CallerDeadline(request, { ...options, timeout }, this);
  }

  /** Whether the response has begun to go out. */
  abstract get hasBegun(): boolean;

  /** The scope to run the handler in. */
  get innermost(): Scope {
    return this.callerDeadline ?? this;
  }

  override isAbandoned(): boolean {
    const request = this.request as { method?: string } | undefined;
    return this.isOpen && this.stopReason(true) === 'stopped' && isRead(request?.method);
  }

  override callGaveUp(call: EndedCall, reason: string, ending: CallEnding): void {
    const hasRetried = call.attempts > 1 || !!ending.last?.diagnosis.nested;
    const hasWaited = call.waited > 0 || !!call.admission?.timeHeld;
    this.hasRetried ||= hasRetried;
    if (!ending.usedFallback && !LEFT_TO_CALLER.includes(reason))
      this.isSpent ||= hasRetried || hasWaited;
  }

  /** The names and values of the headers to add to a response with this status. */
  adviceFor(status: number): [string, string][] {
    const advice: [string, string][] = [];
    if (!(status >= 500)) return advice;
    if (this.isSpent) advice.push(['x-should-retry', 'false']);
    if (this.callerDeadline?.timedOut && !this.hasRetried) advice.push([REQUEST_TIMED_OUT, 'true']);
    return advice;
  }

  override close(): void {
    this.callerDeadline?.close();
    super.close();
  }
}

/** A caller says how long it will wait for the answer to begin, and may then read it for hours. */
class CallerDeadline extends ServerScope {
  declare private readonly incoming: IncomingScope;

  constructor(request: object, options: RequestScopeOptions, incoming: IncomingScope) {
    super(request, options, incoming);
    this.incoming = incoming;
  }

  override get isOpen(): boolean {
    return this.incoming.isOpen && !this.incoming.hasBegun;
  }
}

/** Whether the running code is already inside a scope of this request. */
export function isServing(request: object): boolean {
  for (let scope = currentScope(); scope; scope = scope.parent) {
    if ((scope as Partial<ServerScope>).request === request) return true;
  }
  return false;
}
