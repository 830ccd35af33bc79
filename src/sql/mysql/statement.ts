import type { QueryOptions } from 'mysql2/promise';
import { check, type Rule, refuse } from '../../retry/rules.ts';

export type Statement = string | QueryOptions;

const STATEMENT: Rule = [
  (sql) => typeof (Object(sql).sql ?? sql) === 'string',
  'a string, or options with sql',
];

/** The text of a statement. `others` are the arguments that came with it. */
export function textOf(statement: Statement, ...others: unknown[]): string {
  check('the statement', statement, STATEMENT);
  if (others.some((other) => typeof other === 'function')) {
    refuse('a statement takes no callback; await its promise');
  }
  return typeof statement === 'string' ? statement : statement.sql;
}

/** A copy of the arrays and plain objects in `values`, down to the rows of a bulk insert. */
export function snapshot<T>(values: T, depth = 5): T {
  if (!values || !depth) return values;
  if (Array.isArray(values)) return values.map((item) => snapshot(item, depth - 1)) as T;
  if (Object.getPrototypeOf(values) !== Object.prototype) return values;
  const entries = Object.entries(values).map(([key, item]) => [key, snapshot(item, depth - 1)]);
  return Object.fromEntries(entries);
}
