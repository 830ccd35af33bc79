import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Each process's customers. Those who POST ask for more than the shared limit allows. The other only
 * reads, so that no outage finds every request already past its first write.
 */
const METHODS = ['POST', 'POST', 'GET'];
/** An answer that takes longer is taken never to come. */
const PATIENCE = 120_000;

/** What became of one request. `status` is 0 if it got no answer. */
export interface Visit {
  status: number;
  took: number;
}

/** Asks for invoices with plain `fetch`, which repeats nothing. */
export class Customers {
  readonly visits: Visit[] = [];

  /** Keeps requests flowing to each of `urls` for as long as `work` takes. */
  async during(urls: string[], work: () => Promise<void>): Promise<void> {
    let flowing = true;
    const flow = async (url: string, method: string): Promise<void> => {
      while (flowing) await Promise.all([this.#visit(url, method), sleep(100)]);
    };
    const flows = urls.flatMap((url) => METHODS.map((method) => flow(url, method)));
    await Promise.all([work().finally(() => (flowing = false)), ...flows]);
  }

  async #visit(url: string, method: string): Promise<void> {
    const began = performance.now();
    const status = await fetch(url, { method, signal: AbortSignal.timeout(PATIENCE) }).then(
      (response) => response.text().then(() => response.status),
      () => 0,
    );
    this.visits.push({ status, took: performance.now() - began });
  }
}
