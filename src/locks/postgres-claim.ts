import type { Pool, PoolClient } from 'pg';
import type { ForeignError } from '../classify/foreign.ts';
import { IN_FAILED_TRANSACTION, postgresTrouble } from '../providers/postgres.ts';
import type { Loan } from '../sql/loan.ts';
import { adoptPool } from '../sql/pg-client.ts';
import { guardPgClient } from '../sql/postgres/client.ts';
import { backendOf, learnBackend } from './postgres-session.ts';
import * as sql from './postgres-statements.ts';
import type { Claim, LockRequest, Queueing } from './store.ts';

/** The share of `ttl` that a heartbeat may take before another session is asked for news. */
const SLOW_HEARTBEAT = 1 / 6;

/**
 * An advisory lock made into a lease: while a session holds it, the server is told to end that
 * session after `ttl` of silence.
 */
export class AdvisoryClaim implements Claim<{ client: PoolClient }> {
  undoesWork = false;
  private readonly pool: Pool;
  private readonly request: LockRequest;
  private readonly key: string;
  private loan: Loan<PoolClient> | undefined;
  private pid = 0;
  private idleLimits: string[] = [];
  private heartbeat: Promise<unknown> | undefined;
  private cancelLook: (() => void) | undefined;
  private onBreak: ((cause: unknown) => void) | undefined;
  private isQueueing = false;
  private ended = false;

  constructor(pool: Pool, request: LockRequest) {
    this.pool = pool;
    this.request = request;
    this.key = sql.keyOf(request.name);
  }

  private get client(): PoolClient {
    return (this.loan as Loan<PoolClient>).client;
  }

  async take(queue?: Queueing): Promise<number | undefined> {
    this.loan = await adoptPool(this.pool).borrow(undefined, (error) => this.onBreak?.(error));
    let answer = await this.tryOnce(queue);
    while (answer === sql.ELSEWHERE) {
      await learnBackend(this.pool, this.client, this.request);
      answer = await this.tryOnce(undefined);
    }
    if (!answer) return void this.loan.giveBack();
    const [token, pid, ...idleLimits] = answer.split(' ');
    this.pid = Number(pid);
    this.idleLimits = idleLimits.map((limit) => this.client.escapeLiteral(limit));
    return Number(token);
  }

  hold(onBreak: (cause: unknown) => void): { client: PoolClient } {
    this.onBreak = onBreak;
    const client = guardPgClient(
      this.client,
      (_, send) => this.sendForWork(send),
      (end) => end.catch((error) => this.noteFailure(error)),
    );
    return { client };
  }

  /**
   * A heartbeat waits behind the work's own statement, however long that is. A session that is
   * running one is not silent, so seeing it at work is as good as an answer.
   */
  renew(): Promise<boolean> {
    const { clock, ttl } = this.request;
    return new Promise((resolve, reject) => {
      const lookFromOutside = (): void => {
        sql.ask(this.pool, sql.inspect(this.key, this.pid)).then((state) => {
          if (state === 'active' || state === undefined) resolve(!!state);
          else reject(new Error(`The lock's session is ${state}, yet gave no answer`));
        }, reject);
      };
      const cancel = clock.schedule(lookFromOutside, SLOW_HEARTBEAT * ttl);
      this.cancelLook = cancel;
      this.beat()
        .then(() => resolve(true), reject)
        .finally(cancel);
    });
  }

  async release(): Promise<boolean> {
    this.end();
    await this.heartbeat;
    const answer = await sql
      .ask(this.client, sql.release(this.key, this.idleLimits))
      .catch((error) => {
        this.undoesWork = (error as ForeignError).code === IN_FAILED_TRANSACTION;
        throw error;
      });
    const [wasHeld, isClean] = (answer ?? '').split(' ');
    this.undoesWork = isClean !== 't';
    if (this.undoesWork) this.loan?.destroy();
    else this.loan?.giveBack();
    return wasHeld === 't';
  }

  abandon(): void {
    this.end();
    if (this.isQueueing) this.loan?.cancel(this.request.clock);
    else this.loan?.destroy();
  }

  private async tryOnce(queue: Queueing | undefined): Promise<string | undefined> {
    if (this.ended) return undefined;
    const { client, key, pool } = this;
    const take = sql.take(key, this.request.ttl, backendOf(client));
    if (!queue) return sql.ask(client, take);
    const limit = Math.min(queue.limit, Math.ceil((pool.options.query_timeout || Infinity) / 2));
    this.isQueueing = true;
    const answer = await sql.ask(client, sql.queue(key, limit) + take);
    this.isQueueing = false;
    return answer;
  }

  private end(): void {
    this.ended = true;
    this.cancelLook?.();
  }

  /** Only a heartbeat that is sent from now on counts, and one at a time is enough. */
  private async beat(): Promise<void> {
    await this.heartbeat;
    if (this.ended) return;
    this.heartbeat ??= this.client.query(sql.HEARTBEAT).finally(() => {
      this.heartbeat = undefined;
    });
    await this.heartbeat;
  }

  private async sendForWork(send: () => unknown): Promise<unknown> {
    if (this.ended) throw new Error(`The lock "${this.request.name}" is no longer held`);
    try {
      return await send();
    } catch (error) {
      this.noteFailure(error);
      throw error;
    }
  }

  /** A server that ends the session tells the running statement first, and then hangs up. */
  private noteFailure(error: unknown): void {
    if ((error as ForeignError).code && postgresTrouble(error) === 'lost') this.onBreak?.(error);
  }
}
