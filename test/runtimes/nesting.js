// Calls inside calls, for every runtime. The inner ones may come from another copy of dasi.
import { permanent, retry, retryInfo, withoutScope, withScope } from 'dasi';
import { createFetch } from 'dasi/http';

export const dasi = { createFetch, permanent, retry };

const quick = { baseDelay: 1, maxAttempts: 3 };
const raise = (error) => Promise.reject(error);
const mine = () => raise(new Error('mine'));
const never = () => new Promise(() => {});
const pause = (delay = 1) => new Promise((resolve) => setTimeout(resolve, delay));

/** For each case, why the outer call gave up and how many requests arrived. */
export async function nesting(inner, prefix, hasScopes) {
  const results = {};
  for (const [name, run] of Object.entries({
    ...BY_ERROR_AND_SIGNAL,
    ...(hasScopes && BY_SCOPE),
  })) {
    const { origin, pathname } = new URL(prefix + name);
    const seen = async () => (await (await fetch(`${origin}/seen${pathname}`)).json()).length;
    const send = (script, init) =>
      inner.createFetch(quick)(`${prefix}${name}/${script}`, {
        method: 'POST',
        body: 'a',
        ...init,
      });
    // The timeout strikes when the case says so, however slow the machine is.
    let expire;
    const clock = {
      now: () => 0,
      schedule(callback, delay) {
        if (delay === 60_000) expire = callback;
        const timer = setTimeout(callback, delay);
        return () => clearTimeout(timer);
      },
    };
    const arrival = async () => {
      while (!(await seen())) await pause();
    };
    const timeOut = async (after = arrival()) => {
      await after;
      expire();
    };
    const outer = (operation, options) =>
      retry((context) => pause().then(() => operation(context)), { ...quick, clock, ...options });
    const timed = (operation) => outer(operation, { attemptTimeout: 60_000 });
    const outcome = await run({ inner, outer, timed, send, timeOut, arrival }).catch(
      (error) => error,
    );
    results[name] = Array.isArray(outcome) ? outcome : [retryInfo(outcome)?.reason, await seen()];
  }
  return results;
}

const BY_ERROR_AND_SIGNAL = {
  fetchError: ({ outer, send }) => outer(() => send('drop')),
  wrappedError: ({ outer, send }) =>
    outer(() => send('drop').catch((cause) => pause().then(() => raise(new Error('', { cause }))))),
  unreadableAnswer: ({ outer, send }) => outer(async () => (await send('200')).json()),
  responseAsCause: ({ outer, send }) =>
    outer(async () => raise(new Error('', { cause: await send('500') }))),
  responseAsField: ({ outer, send }) =>
    outer(async () => raise(Object.assign(new Error(), { response: await send('500') }))),
  turnedDown: ({ outer, send }) => outer(() => send('500'), { until: ({ ok }) => ok }),
  timeoutWithSignal: ({ timed, send, timeOut }) =>
    timed(({ signal }) => Promise.all([send('hang', { signal }), timeOut()])),
  timeoutWithDerivedSignal: ({ timed, send, timeOut }) =>
    timed(({ signal }) =>
      Promise.all([send('hang', { signal: AbortSignal.any([signal]) }), timeOut()]),
    ),
  timeoutAfterAnswer: ({ timed, send, timeOut }) =>
    timed(({ signal }) => timeOut(send('200', { signal })).then(never)),
  generatedKey: ({ outer, send }) => outer(() => send('drop', { retry: { idempotencyKey: true } })),
  ownKey: ({ outer, send }) =>
    outer(() => send('drop', { headers: { 'idempotency-key': 'k' }, retry: false })),
  async abortedWithString({ send, arrival }) {
    const controller = new AbortController();
    arrival().then(() => controller.abort('enough'));
    const error = await send('hang', { signal: controller.signal }).catch((error) => error);
    return [retryInfo(error)?.reason, error.cause];
  },
  idempotent: ({ outer, send }) => outer(() => send('drop'), { idempotent: true }),
  permanent: ({ inner, outer, send }) =>
    outer(() => inner.retry(() => send('200').then(() => raise(permanent(new Error()))), quick)),
  layers: ({ outer, send }) => outer(() => send('drop', { method: 'PUT' })),
  async sharedError({ inner, outer }) {
    const shared = new Error('shared');
    const gate = pause(20).then(() => raise(shared));
    const odd = inner.retry(() => gate.catch(() => raise(inner.permanent(shared))));
    const reason = odd.catch((error) => retryInfo(error).reason);
    return Promise.all([reason, outer(({ attempt }) => (attempt < 3 ? gate : attempt))]);
  },
};

const BY_SCOPE = {
  ownError: ({ outer, send }) => outer(() => send('500').then(mine)),
  timeoutWithoutSignal: ({ timed, send, timeOut }) =>
    timed(() => Promise.all([send('hang'), timeOut()])),
  async abandoned({ timed, send, timeOut }) {
    const late = [];
    const operation = () => late[late.push(timeOut(null).then(() => send('200'))) - 1];
    return timed(operation).finally(() => Promise.allSettled(late));
  },
  withScope: ({ send }) =>
    withScope({ signal: AbortSignal.abort() }, () => pause().then(() => send('429'))),
  withoutScope: ({ outer, send }) => outer(() => withoutScope(() => send('500')).then(mine)),
};
