import type { QueryConfig } from 'pg';

/** A cursor or a stream. It reports to its own listeners, and pg makes later statements wait. */
export interface Submittable extends QueryConfig {
  submit: unknown;
  handleError(error: unknown, connection: unknown): void;
  handleReadyForQuery(connection: unknown): void;
}

export function isSubmittable(sql: unknown): sql is Submittable {
  return typeof (sql as Submittable | undefined)?.submit === 'function';
}

/** Settles when pg is done with `submittable`, before its own listeners hear of that. */
export function endOf(submittable: Submittable): Promise<void> {
  const { handleError, handleReadyForQuery } = submittable;
  return new Promise((resolve, reject) => {
    submittable.handleError = (error, connection) => {
      reject(error);
      handleError.call(submittable, error, connection);
    };
    submittable.handleReadyForQuery = (connection) => {
      resolve();
      handleReadyForQuery.call(submittable, connection);
    };
  });
}
