import { REQUEST_TIMEOUT } from '../http/protocol.ts';
import { refuse } from '../retry/rules.ts';
import {
  type CallEnding,
  type EndedCall,
  enableScopes,
  enter,
  type Scope,
} from '../retry/scope.ts';
import { checkedOptions, type RequestScopeOptions } from './options.ts';
import { IncomingScope, isServing } from './scope.ts';

/** What is used of a connection, or of an HTTP/2 stream. */
interface Connection {
  readonly destroyed: boolean;
  on?(event: 'close', listener: () => void): unknown;
}

/** What is used of a request of `node:http` or `node:http2`. */
export interface NodeRequest {
  readonly method?: string | undefined;
  readonly headers: Readonly<Record<string, unknown>>;
  readonly socket: Connection;
  emit(event: string | symbol, ...values: unknown[]): boolean;
}

/** What is used of its response. */
export interface NodeResponse {
  readonly headersSent: boolean;
  readonly writableEnded: boolean;
  shouldKeepAlive?: boolean;
  hasHeader(name: string): boolean;
  setHeader(name: string, value: string): unknown;
  writeHead(status: number): unknown;
  on(event: 'close', listener: () => void): unknown;
}

/** Runs `next` in the request's scope. It takes Node's own pair, or Fastify's wrappers of them. */
export type Middleware = (
  request: NodeRequest | { readonly raw: NodeRequest },
  response: NodeResponse | { readonly raw: NodeResponse },
  next: () => unknown,
) => void;

/**
 * Middleware for node:http, Express, Fastify and Nest. The dasi calls made for a request share its
 * deadline and stop retrying if its caller hangs up, and a 5xx that follows their retries tells the
 * caller not to add its own.
 *
 * @example
 * app.use(requestScope({ timeout: 5000 }));
 */
export function requestScope(options: RequestScopeOptions = {}): Middleware {
  if (Object(options).headers) refuse('requestScope makes the middleware; use requestScope()');
  const checked = checkedOptions(options);
  enableScopes();
  return (givenRequest, givenResponse, next) => {
    if (typeof next !== 'function')
      refuse(
        'requestScope takes (request, response, next); for Hono and the like use withRequestScope',
      );
    const isWrapped = 'raw' in givenResponse;
    const request = (
      isWrapped ? (givenRequest as { raw: unknown }).raw : givenRequest
    ) as NodeRequest;
    const scope = new NodeScope(request, isWrapped ? givenResponse.raw : givenResponse, checked);
    if (request.method !== 'GET') emitInside(scope.innermost, request);
    enter(scope.innermost, next);
  };
}

/** A body arrives in its connection's context, and a parser that listens for it would go on there. */
function emitInside(scope: Scope, request: NodeRequest): void {
  const { emit } = request;
  request.emit = (...event) =>
    isServing(request)
      ? emit.apply(request, event)
      : enter(scope, () => emit.apply(request, event));
}

/** It does nothing until a call is made, since most of what it could do is too slow for every request. */
class NodeScope extends IncomingScope {
  declare private response: NodeResponse | undefined;
  declare private isAdvising?: boolean;

  constructor(request: NodeRequest, response: NodeResponse, options: RequestScopeOptions) {
    super(request, options, request.headers[REQUEST_TIMEOUT]);
    this.response = response;
    // After a hang-up the scope has to last until the handler is done, and no event tells of that.
    response.on('close', () => response.writableEnded && this.close());
  }

  override get isOpen(): boolean {
    return !!this.response && !this.response.writableEnded;
  }

  /** Over HTTP/1 `headersSent` is true from `writeHead` on, though nothing is sent before the body. */
  override get hasBegun(): boolean {
    const response = this.response as (NodeResponse & { _headerSent?: boolean }) | undefined;
    return response?._headerSent ?? !!response?.headersSent;
  }

  /** Of the connection, because a pipelined response that waits its turn does not hear of a hang-up. */
  protected override get stopSignal(): AbortSignal | undefined {
    const socket = (this.request as NodeRequest | undefined)?.socket;
    return socket && closeSignalOf(socket);
  }

  override callGaveUp(call: EndedCall, reason: string, ending: CallEnding): void {
    super.callGaveUp(call, reason, ending);
    const response = this.response as NodeResponse;
    // The process is shutting down, and an idle connection would keep its server open for seconds.
    if (call.admission?.refusal === 'stopped') response.shouldKeepAlive = false;
    if (this.isAdvising) return;
    this.isAdvising = true;
    const { writeHead } = response;
    response.writeHead = (...head) => {
      // Headers that are given to `writeHead` itself replace these.
      for (const [name, value] of response.headersSent ? [] : this.adviceFor(head[0])) {
        if (!response.hasHeader(name)) response.setHeader(name, value);
      }
      return writeHead.apply(response, head);
    };
  }

  override close(): void {
    this.response = undefined;
    super.close();
  }
}

const closeSignals = new WeakMap<Connection, AbortSignal>();

/** One signal serves all the requests of a connection. */
function closeSignalOf(connection: Connection): AbortSignal {
  let signal = closeSignals.get(connection);
  if (!signal) {
    const controller = new AbortController();
    if (connection.destroyed) controller.abort();
    else connection.on?.('close', () => controller.abort());
    signal = controller.signal;
    closeSignals.set(connection, signal);
  }
  return signal;
}
