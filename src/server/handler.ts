import { REQUEST_TIMEOUT } from '../http/protocol.ts';
import { check, FUNCTION, refuse } from '../retry/rules.ts';
import { enableScopes, enter } from '../retry/scope.ts';
import { checkedOptions, type RequestScopeOptions } from './options.ts';
import { IncomingScope } from './scope.ts';

/** A function from a `Request`, and whatever else its server passes, to a `Response`. */
export type FetchHandler<Given extends [Request, ...unknown[]], Answer> = (
  ...given: Given
) => Answer | PromiseLike<Answer>;

const STREAMED_TYPE = /^$|event-stream|ndjson|jsonl|json-seq|stream\+json|multipart\/mixed/i;

/**
 * `requestScope` for a handler from `Request` to `Response`, as in Hono, Next, Bun and Deno.
 *
 * @example
 * export default { fetch: withRequestScope(app.fetch, { timeout: 5000 }) };
 */
export function withRequestScope<Given extends [Request, ...unknown[]], Answer>(
  handler: FetchHandler<Given, Answer>,
  options: RequestScopeOptions = {},
): (...given: Given) => Promise<Answer> {
  check('the handler', handler, FUNCTION);
  const checked = checkedOptions(options);
  enableScopes();
  async function scoped(this: unknown, ...given: Given): Promise<Answer> {
    const [request] = given;
    if (typeof request?.headers?.get !== 'function')
      refuse(
        "withRequestScope's handler takes a Request; for (request, response) use requestScope",
      );
    const scope = new HandlerScope(request, checked);
    try {
      return scope.answer(await enter(scope.innermost, () => handler.apply(this, given)));
    } catch (error) {
      scope.close();
      throw error;
    }
  }
  // Deno passes only as many arguments as a handler declares.
  return Object.defineProperty(scoped, 'length', { value: Math.max(1, handler.length) });
}

class HandlerScope extends IncomingScope {
  override hasBegun = false;
  #hangUp: AbortSignal | undefined;

  constructor(request: Request, options: RequestScopeOptions) {
    super(request, options, request.headers.get(REQUEST_TIMEOUT));
    // Some servers make the signal when it is first read, and miss a hang-up that came before.
    this.#hangUp = request.signal;
  }

  protected override get stopSignal(): AbortSignal | undefined {
    return this.#hangUp;
  }

  /** What to send for the handler's result. The scope ends now, or with a body that is streamed. */
  answer<Answer>(result: Answer): Answer {
    this.hasBegun = true;
    // Bun's handlers give nothing when they upgrade to a WebSocket.
    const response = result as Response | undefined;
    const stream = response?.headers && isStreamed(response.headers) && response.body;
    const advice = this.adviceFor(response?.status ?? 0);
    if (!stream) this.close();
    if (!response || !(stream || advice.length)) return result;

    // A copy, since the headers of a response from `fetch` cannot be changed.
    const { status, statusText } = response;
    const headers = new Headers(response.headers);
    for (const [name, value] of advice) if (!headers.has(name)) headers.set(name, value);
    const body = stream ? this.#follow(stream) : response.body;
    return new Response(body, { status, statusText, headers }) as Answer;
  }

  override close(): void {
    this.#hangUp = undefined;
    super.close();
  }

  /** `body`, read inside this scope, which ends with it. */
  #follow(body: ReadableStream): ReadableStream {
    const reader = body.getReader();
    const read = (): Promise<ReadableStreamReadResult<unknown>> => reader.read();
    let isCancelled = false;
    const source: UnderlyingDefaultSource = {
      pull: async (controller) => {
        const { done, value } = await enter(this, read).catch((error) => {
          this.close();
          throw error;
        });
        if (!done) return controller.enqueue(value);
        if (isCancelled) return;
        this.close();
        controller.close();
      },
      cancel: (reason) => {
        // The caller has hung up, and whatever was making the body may still be at work.
        isCancelled = true;
        this.#hangUp = AbortSignal.abort();
        this.notify();
        return reader.cancel(reason);
      },
    };
    // Reading ahead finds the end of a body that was whole all along, even if nobody reads it.
    return new ReadableStream(source, { highWaterMark: 2 });
  }
}

/**
 * A response does not say whether its body is still being made, and merely reading `body` costs a
 * server its `Content-Length` and its fast paths. So the headers decide.
 */
function isStreamed(headers: Headers): boolean {
  if (headers.has('content-length')) return false;
  return headers.has('transfer-encoding') || STREAMED_TYPE.test(headers.get('content-type') ?? '');
}
