export { CommitUnknownError, KeyReusedError, RolledBackError } from './sql/errors.ts';
export type { Jsonified } from './sql/keys/json.ts';
export { wrapTransaction } from './sql/mysql/orm.ts';
export { type MysqlDatabase, wrapPool } from './sql/mysql/pool.ts';
export type {
  IsolationLevel,
  KeyedTransactionOptions,
  QueryOptions,
  TransactionKey,
  TransactionOptions,
  WrapPoolOptions,
} from './sql/options.ts';
export type { RunTransaction, WrappedTransaction, WrapTransactionOptions } from './sql/orm/wrap.ts';
export type { TransactionCallback } from './sql/transaction.ts';
