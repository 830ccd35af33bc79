import { instant } from '../retry/instant.ts';

/**
 * Until the function that it returns is called, no dasi call in the process waits after a failure,
 * and the pacer, `rateLimit` and the breaker neither hold calls nor learn from them.
 *
 * @example
 * beforeEach(() => instantRetries()); // vitest calls the result after the test
 */
export function instantRetries(): () => void {
  let isOn = true;
  instant.users++;
  instant.wait = nextTask;
  return () => {
    if (isOn && !--instant.users) instant.wait = undefined;
    isOn = false;
  };
}

/** A task, so that endless retries cannot starve the event loop; and one that fake timers leave alone. */
function nextTask(done: () => void): () => void {
  const { port1, port2 } = new MessageChannel();
  const close = (): void => {
    port1.onmessage = null;
    port1.close();
  };
  port1.onmessage = () => {
    close();
    done();
  };
  port2.postMessage(0);
  return close;
}
