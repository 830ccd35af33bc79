import type { PoolClient, QueryConfig } from 'pg';
import { guardClient } from '../guard.ts';

/** Runs a statement in its turn. `send` is how pg would have sent it. */
type Run = (config: QueryConfig, send: (client: PoolClient) => unknown) => Promise<unknown>;

/** A cursor or a stream. It reports to its own listeners, and pg makes later statements wait. */
interface Submittable extends QueryConfig {
  submit: unknown;
  handleError(error: unknown, connection: unknown): void;
}

const FORBIDDEN = ['connect', 'end'];

/** `client`, with each form of its `query` going through `run`. */
export function guardPgClient(client: PoolClient, run: Run): PoolClient {
  function query(statement: string | QueryConfig | Submittable, ...rest: unknown[]): unknown {
    if (isSubmittable(statement)) {
      run(statement, () => void Reflect.apply(client.query, client, [statement, ...rest])).catch(
        (error) => statement.handleError(error, client.connection),
      );
      return statement;
    }
    const { callback: own, ...config } = toConfig(statement, rest[0]);
    const callback = rest.find((argument) => typeof argument === 'function') ?? own;
    const result = run(config, () => client.query(config));
    if (typeof callback !== 'function') return result;
    result.then((value) => callback(null, value), callback as () => void);
    return undefined;
  }
  return guardClient(client, { query }, FORBIDDEN);
}

export function isSubmittable(statement: unknown): statement is Submittable {
  return typeof (statement as Submittable | undefined)?.submit === 'function';
}

/** A copy, because old versions of pg write to the config that they are given. */
export function toConfig(
  statement: string | QueryConfig,
  values: unknown,
): QueryConfig & { callback?: unknown } {
  const given = values && typeof values !== 'function' ? (values as unknown[]) : undefined;
  if (typeof statement === 'string') return { text: statement, values: given };
  // Tagged-template libraries keep `text` and `values` in getters, which a spread would miss.
  return { ...statement, text: statement.text, values: given ?? statement.values };
}
