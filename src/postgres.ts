export * from './locks/postgres.ts';
export { CommitUnknownError, KeyReusedError, RolledBackError } from './sql/errors.ts';
export type { Jsonified } from './sql/keys/json.ts';
export type {
  IsolationLevel,
  KeyedTransactionOptions,
  QueryOptions,
  TransactionKey,
  TransactionOptions,
  WrapPoolOptions,
} from './sql/options.ts';
export type { RunTransaction, WrappedTransaction, WrapTransactionOptions } from './sql/orm/wrap.ts';
export { wrapTransaction } from './sql/postgres/orm.ts';
export { type PostgresDatabase, wrapPool } from './sql/postgres/pool.ts';
export type { TransactionCallback } from './sql/transaction.ts';
