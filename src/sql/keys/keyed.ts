import type { Diagnosis } from '../../classify/diagnosis.ts';
import type { Attempt } from '../../retry/attempt.ts';
import { refuse } from '../../retry/rules.ts';
import { SqlCall } from '../call.ts';
import type { Dialect, OpenTransaction } from '../dialect.ts';
import { CommitUnknownError, KeyReusedError } from '../errors.ts';
import type { SqlPolicy } from '../options.ts';
import type { Session } from '../session.ts';
import { type Ledger, type TransactionCallback, transact } from '../transaction.ts';
import { decodeResult, digestOf, encodeResult } from './json.ts';
import type { KeyEntry, Send } from './table.ts';

const DAY = 86_400_000;

/**
 * A transaction that is stored with its key, and so is safe to run again whatever became of it. To
 * the scopes around it, it is no write.
 */
export class KeyedCall<Client> extends SqlCall<Client, unknown> implements Ledger<Client> {
  override readonly isWrite = false;
  readonly entry: KeyEntry;
  /** Whether a COMMIT went unanswered, and no attempt has got to look at the key since. */
  isUnsettled = false;
  private readonly dialect: Dialect<Client>;
  private lacksTable = false;
  /** The error that the latest attempt reported in place of its own. */
  private report: CommitUnknownError | undefined;

  constructor(
    dialect: Dialect<Client>,
    policy: SqlPolicy,
    callback: TransactionCallback<Client, unknown>,
  ) {
    super(dialect, policy, (session) => this.transact(session, callback));
    if (policy.readOnly) refuse('a readOnly transaction cannot store a key');
    this.dialect = dialect;
    this.entry = {
      id: digestOf('key', policy.key),
      fingerprint: digestOf('fingerprint', policy.fingerprint),
      ttl: Math.ceil(policy.keyTtl ?? DAY),
    };
  }

  /** The call may give up after any attempt, and its error must then tell of the doubt. */
  override async attempt(attempt: Attempt): Promise<unknown> {
    try {
      return await super.attempt(attempt);
    } catch (error) {
      if (!this.isUnsettled) throw error;
      this.report = new CommitUnknownError(error);
      throw this.report;
    }
  }

  override diagnose(error: unknown): Diagnosis {
    return super.diagnose(error === this.report ? this.report?.cause : error);
  }

  async claim(transaction: OpenTransaction<Client>): Promise<{ value: unknown } | undefined> {
    const { keys } = this.dialect;
    const stored = await keys.claim(senderOf(transaction), this.entry).catch((error) => {
      this.lacksTable = keys.isMissing(error);
      throw error;
    });
    this.isUnsettled = false;
    if (!stored) return undefined;
    if (stored.fingerprint !== this.entry.fingerprint) throw new KeyReusedError();
    if (stored.result !== null) return { value: decodeResult(stored.result) };
    throw new CommitUnknownError(new Error('An earlier run with this key was committed halfway'));
  }

  async store(transaction: OpenTransaction<Client>, value: unknown): Promise<unknown> {
    const result = encodeResult(value);
    await this.dialect.keys.store(senderOf(transaction), this.entry, result);
    return decodeResult(result);
  }

  private async transact(
    session: Session<Client>,
    callback: TransactionCallback<Client, unknown>,
  ): Promise<unknown> {
    this.lacksTable = false;
    try {
      return await transact(this.dialect, session, callback, this);
    } catch (error) {
      if (!this.lacksTable) throw error;
    }
    await this.createTable(session);
    return transact(this.dialect, session, callback, this);
  }

  /** Outside the transaction, which on MySQL it would commit. */
  private async createTable(session: Session<Client>): Promise<void> {
    const { dialect } = this;
    const { definition, isDuplicate } = dialect.keys;
    try {
      await session.exchange((client) => dialect.query(client, definition));
    } catch (cause) {
      if (isDuplicate(cause)) return;
      if (dialect.troubleOf(cause) || !dialect.read(cause)) throw cause;
      const advice = 'Run this, and grant SELECT, INSERT, UPDATE and DELETE on it';
      throw new Error(`dasi: could not create the table of keys. ${advice}:\n${definition}`, {
        cause,
      });
    }
  }
}

function senderOf<Client>(transaction: OpenTransaction<Client>): Send {
  return (sql, values) => transaction.send(sql, values);
}
