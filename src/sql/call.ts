import type { Schedule } from '../backoff/schedule.ts';
import { onAbort } from '../retry/abort.ts';
import type { Attempt } from '../retry/attempt.ts';
import type { Gate } from '../retry/gate.ts';
import { markUnsafe } from '../retry/ledger.ts';
import { execute } from '../retry/loop.ts';
import { DEFAULT_POLICY } from '../retry/policy.ts';
import type { TrafficPolicy } from '../traffic/traffic.ts';
import type { Dialect } from './dialect.ts';
import type { TransactionMode } from './options.ts';
import { isConnectionFailure, Session } from './session.ts';

export interface SqlPolicy extends TrafficPolicy, TransactionMode {
  idempotent?: boolean | undefined;
}

/** With a slot for all that is set per call. */
export const SQL_POLICY: SqlPolicy = /* @__PURE__ */ (() => ({
  ...DEFAULT_POLICY,
  isolation: undefined,
  readOnly: undefined,
  idempotent: undefined,
  classify: undefined,
  contention: undefined,
}))();

/** One call to the database: what its attempts have in common. */
export class SqlCall<Client> {
  readonly dialect: Dialect<Client>;
  readonly policy: SqlPolicy;
  /** When `totalTimeout` runs out, by the policy's clock. */
  readonly deadline: number | undefined;
  /** True while some of the work may have been committed. */
  mayHaveApplied = false;

  constructor(dialect: Dialect<Client>, policy: SqlPolicy) {
    const isConflict = (error: unknown): boolean => dialect.troubleOf(error) === 'conflict';
    this.dialect = dialect;
    this.deadline = policy.totalTimeout && policy.clock.now() + policy.totalTimeout;
    this.policy = { ...policy };
    this.policy.classify = (error) => isConnectionFailure(error) || isConflict(error);
    this.policy.contention = (error) => (isConflict(error) ? conflictSchedule(policy) : undefined);
  }

  /** Retries `work`, with a connection of its own for each attempt. */
  async run<T>(work: (session: Session<Client>) => Promise<T>, gate?: Gate): Promise<T> {
    const { signal } = this.policy;
    // An enclosing call that times out does not wait to hear how this one ends.
    const stopListening =
      signal && onAbort(signal, () => this.mayHaveApplied && markUnsafe(signal.reason));
    try {
      return await execute((attempt) => this.attempt(work, attempt), this.policy, gate);
    } finally {
      stopListening?.();
    }
  }

  private async attempt<T>(
    work: (session: Session<Client>) => Promise<T>,
    attempt: Attempt,
  ): Promise<T> {
    const session = new Session(this, attempt);
    try {
      await session.open();
      return await work(session);
    } catch (error) {
      if (this.mayHaveApplied) markUnsafe(error);
      throw error;
    } finally {
      session.close();
    }
  }
}

/**
 * Starts short, as the other transaction is over in milliseconds, and grows steeply, as a call that
 * keeps losing has met a crowd.
 */
function conflictSchedule(policy: Schedule): Schedule {
  const isUsersOwn = (policy.baseDelay ?? policy.backoff) !== undefined;
  return isUsersOwn ? policy : { ...policy, baseDelay: 25, factor: policy.factor ?? 3 };
}
