import { findInWrapped } from '../../providers/sql.ts';
import { isPlainRead } from '../scan.ts';

type Send = (this: object, ...args: unknown[]) => unknown;

/** What an ORM sends a transaction's statements through: `connection[method](statement, …)`. */
export interface Channel {
  readonly connection: Record<string, unknown>;
  readonly method: string;
}

const COMMIT = /^\s*(commit|end)\b/i;
const ROLLBACK_TO = /^\s*rollback\s+(\w+\s+)?to\b/i;
/** A BEGIN shows that the transaction before it is over. */
const ENDING = /^\s*(commit|end|rollback|start\s+transaction|begin(?!\s+not))\b/i;
/** The errors over which MySQL undoes the whole transaction, and not just the statement. */
const UNDONE_BY_MYSQL = [1020, 1213];

/** Each connection that has been tapped, and the observer of its open transaction. */
const observers = new WeakMap<object, Observer | undefined>();

/** Follows the statements of one ORM transaction, up to the one that ends it. It sends none. */
export class Observer {
  /** The failed statement after which the server will commit none of the transaction. */
  undoneBy: unknown;
  /** Whether the callback has ended the transaction by hand, or written outside it. */
  hasEscaped = false;
  isInCallback = true;
  private commitError: unknown;

  constructor({ connection, method }: Channel) {
    if (!observers.has(connection)) {
      const send = connection[method] as Send;
      connection[method] = function (this: object, ...args: unknown[]): unknown {
        const observer = observers.get(connection);
        return observer ? observer.pass(connection, send.bind(this), args) : send.apply(this, args);
      };
    }
    observers.set(connection, this);
  }

  /** Whether this transaction's own COMMIT raised `error`, and not that of one which followed it. */
  commitRaised(error: unknown): boolean {
    return !!findInWrapped(error, (link) => link === this.commitError);
  }

  private pass(
    connection: object,
    send: (...args: unknown[]) => unknown,
    args: unknown[],
  ): unknown {
    const sql = textOf(args[0]);
    const isPartial = ROLLBACK_TO.test(sql);
    if (!isPartial && ENDING.test(sql)) {
      observers.set(connection, undefined);
      // Sequelize answers a deadlock with a ROLLBACK of its own.
      this.hasEscaped ||= this.isInCallback && !endsMysqlTransaction(this.undoneBy);
      return follow(send, args, (error) => {
        if (COMMIT.test(sql)) this.commitError = error;
      });
    }
    // Outside a transaction, the statement would commit by itself.
    if (this.isInCallback && endsMysqlTransaction(this.undoneBy)) throw this.undoneBy;
    if (isPartial && endsPostgresTransaction(this.undoneBy)) this.undoneBy = undefined;
    return follow(send, args, (error) => {
      if (endsPostgresTransaction(error) || endsMysqlTransaction(error)) this.undoneBy ??= error;
      // It was already in the driver's queue, as under `Promise.all`.
      else if (endsMysqlTransaction(this.undoneBy)) this.hasEscaped ||= !isPlainRead(sql);
    });
  }
}

/** Any error of the server's does, until a rollback to a savepoint. */
function endsPostgresTransaction(error: unknown): boolean {
  return !!error && 'severity' in Object(error);
}

function endsMysqlTransaction(error: unknown): boolean {
  return !!error && UNDONE_BY_MYSQL.includes(Object(error).errno);
}

function textOf(statement: unknown): string {
  if (typeof statement === 'string') return statement;
  const { text, sql = text } = Object(statement);
  return typeof sql === 'string' ? sql : '';
}

/** Sends a statement, and tells `onAnswer` before the ORM, whether that takes a callback or a promise. */
function follow(
  send: (...args: unknown[]) => unknown,
  args: unknown[],
  onAnswer: (error?: unknown) => void,
): unknown {
  const callback = args.at(-1);
  if (typeof callback === 'function') {
    return send(...args.slice(0, -1), function (this: unknown, ...answer: unknown[]): unknown {
      onAnswer(answer[0]);
      return callback.apply(this, answer);
    });
  }
  const result = send(...args);
  if (result instanceof Promise) result.then(() => onAnswer(), onAnswer);
  return result;
}
