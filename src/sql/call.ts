import type { Schedule } from '../backoff/schedule.ts';
import { diagnoseAs, withVerdict } from '../classify/classify.ts';
import type { Diagnosis } from '../classify/diagnosis.ts';
import { findInWrapped } from '../providers/sql.ts';
import type { Adapter } from '../retry/adapter.ts';
import type { Attempt } from '../retry/attempt.ts';
import { enableScopes } from '../retry/scope.ts';
import type { Write } from '../retry/write.ts';
import type { SqlPolicy } from './options.ts';
import { isPlainRead } from './scan.ts';
import { type Driver, type ErrorReader, Session, type SqlWork } from './session.ts';

enableScopes();

/** One call to the database: each attempt does `work` on a connection of its own. */
export class SqlCall<Client, T> implements Adapter<T>, SqlWork {
  readonly isWrite: boolean;
  /** Only the attempt can tell whether a timeout left its work applied. */
  readonly mustSettle = true;
  readonly policy: SqlPolicy;
  readonly connectionFailures: Set<unknown> = new Set();
  private readonly driver: Driver<Client>;
  private readonly work: (session: Session<Client>) => Promise<T>;
  private write: Write | undefined;
  private isInDoubt = false;
  private hasOnlyRead = true;

  constructor(
    driver: Driver<Client>,
    policy: SqlPolicy,
    work: (session: Session<Client>) => Promise<T>,
  ) {
    this.isWrite = !policy.idempotent && !policy.readOnly;
    this.driver = driver;
    this.policy = policy;
    this.work = work;
  }

  get mayHaveApplied(): boolean {
    return this.isInDoubt;
  }

  set mayHaveApplied(mayHave: boolean) {
    this.isInDoubt = mayHave && !this.policy.idempotent;
    this.write?.set(mayHave ? 'unknown' : 'pending');
  }

  noteStatement(sql: string): void {
    // Only the scopes around the call ask, so without any the text is not looked at.
    this.hasOnlyRead &&= !!this.write?.scopes.length && isPlainRead(sql);
  }

  async attempt(attempt: Attempt): Promise<T> {
    this.write = attempt.write;
    this.hasOnlyRead = true;
    this.connectionFailures.clear();
    const session = new Session(this.driver, this, attempt);
    try {
      await session.open();
      const result = await this.work(session);
      this.write?.set(this.hasOnlyRead ? 'none' : 'applied');
      return result;
    } finally {
      session.close();
    }
  }

  diagnose(error: unknown): Diagnosis {
    const { driver, connectionFailures } = this;
    // An ORM may copy the driver's error, and not keep it.
    const isLost =
      !!findInWrapped(error, (link) => connectionFailures.has(link)) ||
      (!!connectionFailures.size && !!driver.troubleOf(error));
    if (this.isInDoubt) return withVerdict(diagnoseAs(error, isLost), 'unsafe', error);
    return diagnoseUnapplied(driver, this.policy, error, isLost);
  }
}

/** The diagnosis of work that was not committed. `isLost` says that `error` cost it its connection. */
export function diagnoseUnapplied(
  reader: ErrorReader,
  policy: Schedule,
  error: unknown,
  isLost: boolean,
): Diagnosis {
  const diagnosis = diagnoseAs(error, isLost);
  if (reader.troubleOf(error) === 'conflict') {
    return { ...diagnosis, retryable: true, health: 'unknown', schedule: conflictSchedule(policy) };
  }
  const isAnswer = !isLost && reader.read(error)?.outcome === 'permanent';
  return isAnswer ? { ...diagnosis, health: 'well' } : diagnosis;
}

/**
 * Starts short, as the other transaction is over in milliseconds, and grows steeply, as a call that
 * keeps losing has met a crowd.
 */
function conflictSchedule(policy: Schedule): Schedule {
  const isUsersOwn = (policy.baseDelay ?? policy.backoff) !== undefined;
  return isUsersOwn ? policy : { ...policy, baseDelay: 25, factor: policy.factor ?? 3 };
}
