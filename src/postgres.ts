export * from './locks/postgres.ts';
export { CommitUnknownError, RolledBackError } from './sql/errors.ts';
export type {
  IsolationLevel,
  QueryOptions,
  TransactionOptions,
  WrapPoolOptions,
} from './sql/options.ts';
export type { RunTransaction, WrappedTransaction, WrapTransactionOptions } from './sql/orm/wrap.ts';
export { wrapTransaction } from './sql/postgres/orm.ts';
export { type PostgresDatabase, wrapPool } from './sql/postgres/pool.ts';
export type { TransactionCallback } from './sql/transaction.ts';
