// One suite for every runtime. It uses only web-standard APIs, and is bundled before it is run.
import { createRetrier, permanent, retry, retryInfo, retryStream } from 'dasi';
import { createFetch } from 'dasi/http';

const quick = { baseDelay: 1, maxAttempts: 3 };
const post = { method: 'POST', body: 'order' };
const settle = (promise) => promise.catch((error) => error);

async function ending(promise) {
  const info = retryInfo(await settle(promise));
  return `${info?.reason} after ${info?.attempts}`;
}

async function leaveConnectionOpen(url) {
  await (await fetch(url)).text();
  await new Promise((resolve) => setTimeout(resolve, 50));
}

/**
 * What each case came to. `api` answers `/NAME/a,b` with the reply `a`, and from then on `b`;
 * `/seen/NAME` lists what it was sent. Nothing listens at `closed`, and `untrusted` has a
 * self-signed certificate.
 */
export async function smoke({ api, closed, untrusted }) {
  // A new one each time, so that no case is paced for the failures of those before it.
  const retrying = (...args) => createFetch(quick)(...args);
  const seen = async (name) => (await fetch(`${api}/seen/${name}`)).json();
  const text = async (...args) => (await retrying(...args)).text();

  const cases = {
    retry: () => retry(({ attempt }) => (attempt < 3 ? Promise.reject('no') : attempt), quick),
    permanent: () => ending(retry(() => Promise.reject(permanent(new Error('no'))))),
    bug: () => ending(retry(() => undefined.field, quick)),
    attemptTimeout: () =>
      ending(retry(() => new Promise(() => {}), { ...quick, attemptTimeout: 5 })),
    async retrier() {
      const retrier = createRetrier({ ...quick, concurrency: 2 });
      const flaky = ({ attempt }) => attempt > 1 || Promise.reject('no');
      await Promise.all([retrier.run(flaky), retrier.run(flaky), retrier.run(flaky)]);
      return retrier.stats().retries;
    },
    async stream() {
      async function* source({ last = 0 }) {
        yield last + 1;
        if (last < 2) throw new Error('cut');
      }
      const items = [];
      for await (const item of retryStream(source, quick)) items.push(item);
      return items;
    },

    // The runtime's own errors, as the core sees them.
    refused: () => ending(retry(() => fetch(closed), quick)),
    dropped: () => ending(retry(() => fetch(`${api}/a/drop`), quick)),
    reset: () => ending(retry(() => fetch(`${api}/b/reset`), quick)),
    nonsense: () => ending(retry(() => fetch(`${api}/c/nonsense`), quick)),
    cut: () => ending(retry(async () => (await fetch(`${api}/d/cut`)).text(), quick)),
    badHeader: () => ending(retry(() => fetch(api, { headers: { 'a b': '' } }), quick)),
    badCertificate: () => ending(retry(() => fetch(untrusted), quick)),
    redirectLoop: () => ending(retry(() => fetch(`${api}/e/loop`), quick)),

    get: () => text(`${api}/f/503,drop,200`),
    buffer: () => text(`${api}/g/cut,200`, { retry: { buffer: true } }),
    async lastResponse() {
      const response = await retrying(`${api}/h/503`);
      return [response.status, await response.text(), retryInfo(response).attempts];
    },
    async keptResponse() {
      let kept;
      const onRetry = async ({ error }) => {
        kept = [error.response.status, (await error.response.text()).length];
      };
      await text(`${api}/i/large,200`, { retry: { onRetry } });
      return kept;
    },
    hint: () => ending(retrying(`${api}/j/tomorrow`)),
    timeout: () => ending(retrying(`${api}/k/hang`, { retry: { attemptTimeout: 20 } })),
    async abortedDownload() {
      const controller = new AbortController();
      const response = await retrying(`${api}/l/endless`, { signal: controller.signal });
      controller.abort();
      return (await settle(response.text())).name;
    },

    postTurnedAway: () => text(`${api}/m/429,200`, post),
    postRefused: () => ending(retrying(closed, post)),
    postFailed: async () => [await ending(retrying(`${api}/n/503`, post)), await seen('n')],
    postDropped: async () => [await ending(retrying(`${api}/o/drop`, post)), await seen('o')],
    async postRedirected() {
      const response = await retrying(`${api}/p/303,200`, post);
      return [response.redirected, await response.text(), await seen('p')];
    },
    postRedirectedTo429: () => ending(retrying(`${api}/q/303,429`, post)),
    postRedirectedToClosed: () => ending(retrying(`${api}/r/away`, post)),
    async requestResent() {
      await text(new Request(`${api}/s/429,307,200`, post));
      return seen('s');
    },
    async formResent() {
      const body = new FormData();
      body.set('note', 'order');
      const request = new Request(`${api}/t/429,echo`, { method: 'POST', body });
      return (await (await retrying(request)).formData()).get('note');
    },
    keyedPost: () => text(`${api}/u/drop,503,200`, { ...post, retry: { idempotencyKey: true } }),
    async droppedOnUsedConnection() {
      const counts = [];
      for (const [name, input] of Object.entries({
        v: (url) => [url, post],
        w: (url) => [url, { method: 'POST' }],
        x: (url) => [new Request(url, post)],
      })) {
        await leaveConnectionOpen(`${api}/open`);
        await settle(retrying(...input(`${api}/${name}/drop`)));
        counts.push((await seen(name)).length);
      }
      return counts;
    },
    async postThatStopsTheServer() {
      // This server stops listening once it has stored a POST.
      const doomed = await text(`${api}/doomed`);
      await leaveConnectionOpen(doomed);
      return ending(retrying(doomed, post));
    },
  };

  const results = {};
  for (const [name, run] of Object.entries(cases)) {
    results[name] = await run().catch((error) => `threw ${error}`);
  }
  return results;
}
