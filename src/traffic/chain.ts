import type { Limiter, Permit, PermitRequest, Refusal, Wait } from '../retry/limiter.ts';

type Answer = Permit | Refusal | Wait<Permit | Refusal>;

const FREE: Permit = { release() {} };

export const UNLIMITED: Limiter = { acquire: () => FREE, tryAcquire: () => FREE };

/** A limiter whose permit is one from `first` and then one from `second`. */
export function chain(first: Limiter, second: Limiter): Limiter {
  function withSecond(request: PermitRequest, held: Permit | Refusal): Answer {
    if (typeof held === 'string') return held;
    const answer = second.acquire(request);
    if (typeof answer !== 'function') return combine(held, answer);
    return (done) => {
      const cancel = answer((next) => done(combine(held, next)));
      return () => {
        cancel();
        held.release();
      };
    };
  }

  return {
    acquire(request) {
      const answer = first.acquire(request);
      if (typeof answer !== 'function') return withSecond(request, answer);
      return (done) => {
        let cancel = answer((held) => {
          const rest = withSecond(request, held);
          if (typeof rest === 'function') cancel = rest(done);
          else done(rest);
        });
        return () => cancel();
      };
    },
  };
}

function combine(held: Permit, next: Permit | Refusal): Permit | Refusal {
  if (typeof next === 'string') {
    held.release();
    return next;
  }
  return {
    isLast: !!(held.isLast || next.isLast),
    queued: (held.queued ?? 0) + (next.queued ?? 0),
    started() {
      held.started?.();
      next.started?.();
    },
    release(sample) {
      const wasSearch = next.release(sample);
      return held.release(sample) || wasSearch;
    },
  };
}
