import { mysqlTrouble, readMysql } from '../../providers/mysql.ts';
import {
  type RunTransaction,
  type WrappedTransaction,
  type WrapTransactionOptions,
  wrapOrm,
} from '../orm/wrap.ts';

/**
 * Adds retries to the transactions of any ORM, and applies each at most once. The ORM still begins
 * and ends them.
 *
 * @example
 * const transaction = wrapTransaction((work) => kysely.transaction().execute(work));
 * await transaction((tx) => tx.insertInto('orders').values(order).execute());
 */
export function wrapTransaction<Tx, F = never>(
  run: RunTransaction<Tx>,
  options?: WrapTransactionOptions<F>,
): WrappedTransaction<Tx, F> {
  return wrapOrm({ troubleOf: mysqlTrouble, read: readMysql }, run, options);
}
