import { execute } from '../../retry/loop.ts';
import { succeedsWithin } from '../../retry/within.ts';
import { SqlCall } from '../call.ts';
import type { Dialect } from '../dialect.ts';
import type { SqlPolicy } from '../options.ts';
import type { Session } from '../session.ts';

/** Keys deleted by one transaction. Few, so that it holds its locks only briefly. */
const BATCH = 1000;
/** The time between sweeps is the keys' lifetime, within these limits. */
const [SHORTEST_GAP, LONGEST_GAP] = [1000, 60_000];
const BATCH_TIMEOUT = 30_000;
const LONGEST_WAIT = 100;

/** Deletes expired keys in the background. Keyed calls set it off, so it keeps no timer. */
export class Sweeper<Client> {
  private readonly dialect: Dialect<Client>;
  private lastSweep = -Infinity;
  private isSweeping = false;
  private hasWarned = false;

  constructor(dialect: Dialect<Client>) {
    this.dialect = dialect;
  }

  /** Waits a little for the sweep, or a process that makes one call and ends would never finish one. */
  async sweepIfDue({ clock }: SqlPolicy, ttl: number): Promise<void> {
    const gap = Math.min(Math.max(ttl, SHORTEST_GAP), LONGEST_GAP);
    if (this.isSweeping || clock.now() - this.lastSweep < gap) return;
    this.isSweeping = true;
    const sweep = this.sweep(clock)
      .catch((error) => this.warn(error))
      .finally(() => {
        this.isSweeping = false;
        this.lastSweep = clock.now();
      });
    await succeedsWithin(sweep, LONGEST_WAIT, clock);
  }

  private async sweep(clock: SqlPolicy['clock']): Promise<void> {
    for (let deleted = BATCH; deleted === BATCH; ) {
      // Unlike `attemptTimeout`, this signal does not keep the process alive after its pool has ended.
      const signal = AbortSignal.timeout(BATCH_TIMEOUT);
      const policy = { clock, signal, idempotent: true, maxAttempts: 1 };
      const call = new SqlCall(this.dialect, policy, (session) => this.deleteBatch(session));
      deleted = await execute(Object.assign(call, { isBackground: true }), policy);
    }
  }

  /** At a stricter level it would lock the gaps that new keys go into, or conflict with them. */
  private async deleteBatch(session: Session<Client>): Promise<number> {
    const transaction = await this.dialect.begin(session, { isolation: 'read committed' });
    try {
      const deleted = await this.dialect.keys.sweep((sql) => transaction.send(sql), BATCH);
      await transaction.commit();
      return deleted;
    } catch (error) {
      session.destroy(error);
      throw error;
    }
  }

  /** The next sweep makes up for one that an outage stopped, but not for a missing privilege. */
  private warn(error: unknown): void {
    if (this.hasWarned || this.dialect.read(error)?.outcome !== 'permanent') return;
    this.hasWarned = true;
    process.emitWarning(`dasi cannot delete expired keys: ${(error as Error).message}`);
  }
}
