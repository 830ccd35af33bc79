// What can be read from the errors and transactions of particular ORMs.
import { matches } from '../../classify/foreign.ts';
import { isSocketFailure } from '../../classify/socket.ts';
import { findInWrapped, type SqlError } from '../../providers/sql.ts';

interface OrmError extends SqlError {
  sql?: unknown;
  query?: unknown;
  stack?: unknown;
  routine?: unknown;
  fatal?: unknown;
  clientVersion?: unknown;
}

/** The statement that failed, which Sequelize, TypeORM, Drizzle, postgres.js and mysql2 all note. */
function statementOf(error: unknown): string | undefined {
  return findInWrapped(error, ({ sql, query }: OrmError) =>
    [sql, query].find((text) => typeof text === 'string'),
  );
}

/**
 * Whether `error` shows that COMMIT raised it. Code that runs after a commit can meet a conflict
 * too, and a rerun would then apply the work twice, so an error that does not say is not believed.
 */
export function cameFromCommit(error: unknown): boolean {
  const statement = statementOf(error);
  if (statement) return /^\s*commit\s*;?\s*$/i.test(statement);
  const { name, message, stack, routine }: OrmError = Object(error);
  return (
    // Prisma wraps its adapter's error for every statement but this one.
    name === 'DriverAdapterError' ||
    // Knex.
    matches(/^COMMIT;? - /, message) ||
    // Kysely.
    matches(/\n\s+at .*\.commitTransaction /, stack) ||
    // PostgreSQL's own word.
    routine === 'PreCommit_CheckForSerializationFailure'
  );
}

/** Whether Prisma's own time limit had rolled the transaction back, so that it sent no COMMIT. */
export function hadExpired(error: unknown): boolean {
  const { code, message }: OrmError = Object(error);
  return code === 'P2028' && matches(/commit cannot be executed on an expired/, message);
}

/** Whether `error` is a reset or a timeout that could as well be some other service's. */
export function couldBeForeign(error: unknown): boolean {
  const isVague = (link: OrmError): boolean =>
    link.name === 'TimeoutError' || isSocketFailure(link);
  const isDrivers = (link: OrmError): unknown => link.fatal || link.clientVersion;
  return !!findInWrapped(error, isVague) && !statementOf(error) && !findInWrapped(error, isDrivers);
}

/**
 * Sequelize's hooks can run transactions of their own, whose failed COMMIT looks like this one's.
 * Call this before the callback and its result after it. That gives a test of whether a hook threw.
 */
export function watchHooks(tx: unknown): (() => () => boolean) | undefined {
  const { afterCommit, sequelize } = tx as {
    afterCommit?(hook: () => void): void;
    sequelize?: unknown;
  };
  if (!sequelize || !afterCommit) return undefined;
  let isInHooks = false;
  const mark = (value: boolean): void =>
    afterCommit.call(tx, () => {
      isInHooks = value;
    });
  mark(true);
  return () => {
    mark(false);
    return () => isInHooks;
  };
}

export function isPostgresJs(tx: unknown): tx is object {
  return typeof tx === 'function' && 'unsafe' in tx && 'savepoint' in tx;
}

/**
 * postgres.js 3 goes on sending a lost transaction's statements, over a connection that may by then
 * be the rerun's. This `tx` calls `check` before any.
 */
export function checkedOnUse<Tx extends object>(tx: Tx, check: () => void): Tx {
  return new Proxy(tx, {
    apply(target, self, args) {
      check();
      return Reflect.apply(target as () => unknown, self, args);
    },
    get(target, name) {
      check();
      return Reflect.get(target, name);
    },
  });
}
