let made = 0;

/**
 * Tells whether the running code was called, or is awaited, by one of a consumer's callbacks. It
 * reads the async stack trace, which costs nothing until it is asked: `AsyncLocalStorage` would
 * slow every promise in the process on Node 20 and 22.
 */
export class Caller {
  /** Calls a callback from a frame that has a name of its own. */
  readonly call: <A, B>(callback: (a: A, b: B) => unknown, a: A, b: B) => Promise<unknown>;
  private readonly name = `dasiConsumer${++made}_`;

  constructor() {
    this.call = async (callback, a, b) => await callback(a, b);
    Object.defineProperty(this.call, 'name', { value: this.name });
  }

  get isCalling(): boolean {
    const { stackTraceLimit } = Error;
    Reflect.set(Error, 'stackTraceLimit', Infinity);
    const { stack } = new Error();
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
    return `${stack}`.includes(this.name);
  }
}
