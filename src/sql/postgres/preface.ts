import type { Connection, PoolClient, QueryConfig, QueryResult, Submittable } from 'pg';
import { isPlainDml } from '../scan.ts';
import { type Statement, textOf } from './client.ts';

/** pg's own query, with the methods that pg calls on any submittable. */
interface DriverQuery extends Submittable {
  requiresPreparation(): boolean;
  handleDataRow(row: { fields: string[] }): void;
  handleCommandComplete(message: unknown, connection: Connection): void;
}

type Callback = (error: Error | null, result: QueryResult) => void;
type QueryClass = new (sql: string | QueryConfig, values: unknown, done: Callback) => DriverQuery;

/** Any other setting, such as a name or a row limit, changes how pg reads the answers. */
const ORDINARY_SETTING = /^(text|values|rowMode|types)$/;

/** Whether `sendWithPreface` can carry a statement. pg-native, for one, has no `connection`. */
export function takesPreface(client: PoolClient, { sql }: Statement): boolean {
  return (
    !!client.connection &&
    'Query' in client.constructor &&
    !(client as { binary?: boolean }).binary &&
    isPlainDml(textOf(sql)) &&
    (typeof sql === 'string' || isOrdinary(sql))
  );
}

function isOrdinary(config: QueryConfig): boolean {
  return (
    config.constructor === Object &&
    Object.entries(config).every(
      ([key, value]) => value === undefined || ORDINARY_SETTING.test(key),
    )
  );
}

/**
 * Sends the statements of `preface` and then one more, all in one round trip. They share one Sync,
 * so after a failure the server skips the rest. `onRow` gets the rows of the preface, as text.
 */
export async function sendWithPreface(
  client: PoolClient,
  preface: string[],
  onRow: (row: string[]) => void,
  { sql, values }: Statement,
): Promise<QueryResult> {
  const { Query } = client.constructor as unknown as { Query: QueryClass };
  try {
    return await new Promise((resolve, reject) => {
      // Old versions of pg would leave the callback on the caller's object.
      const own = typeof sql === 'string' ? sql : { ...sql };
      const query = new Query(own, values, (error, result) =>
        error ? reject(error) : resolve(result),
      );
      prepend(query, preface, onRow);
      client.query(query);
    });
  } catch (error) {
    // As pg does, so that the stack leads to the caller and not to the socket.
    Error.captureStackTrace(error as Error);
    throw error;
  }
}

function prepend(query: DriverQuery, preface: string[], onRow: (row: string[]) => void): void {
  const { submit, handleDataRow, handleCommandComplete } = query;
  let unanswered = preface.length;
  query.requiresPreparation = () => true;
  query.submit = (connection) => {
    connection.stream.cork?.();
    try {
      for (const text of preface) {
        connection.parse({ name: '', text, types: [] }, true);
        connection.bind({}, true);
        connection.execute({}, true);
      }
      return submit.call(query, connection);
    } finally {
      connection.stream.uncork?.();
    }
  };
  query.handleDataRow = (row) => (unanswered ? onRow(row.fields) : handleDataRow.call(query, row));
  query.handleCommandComplete = (message, connection) => {
    if (unanswered) unanswered--;
    else handleCommandComplete.call(query, message, connection);
  };
}
