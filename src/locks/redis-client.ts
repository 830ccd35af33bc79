import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { refuse } from '../retry/rules.ts';
import type { Script } from './redis-scripts.ts';

/** The part of a node-redis client, cluster, pool or sentinel that locks use. */
export interface NodeRedisClient {
  evalSha(sha: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  eval(source: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  readonly isOpen?: boolean;
}

/** The part of an ioredis client or cluster that locks use. */
export interface IoRedisClient {
  evalsha(sha: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
  eval(source: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
  readonly status?: string;
  readonly stream?: unknown;
}

/** Either driver, as locks see it. */
export interface Redis {
  run(script: Script, keys: string[], args: string[]): Promise<number>;
  /** Whether its owner has closed it, or it has stopped reconnecting. */
  isClosed(): boolean;
  /** Changes when the driver may have sent its unanswered commands a second time. */
  link(): unknown;
}

type Evaluate = (script: string, keys: string[], args: string[]) => Promise<unknown>;

export function adapt(client: NodeRedisClient | IoRedisClient): Redis {
  if (typeof (client as NodeRedisClient | undefined)?.evalSha === 'function') {
    const redis = client as NodeRedisClient;
    return {
      run: runner(
        (sha, keys, args) => redis.evalSha(sha, { keys, arguments: args }),
        (source, keys, args) => redis.eval(source, { keys, arguments: args }),
      ),
      isClosed: () => redis.isOpen === false,
      link: () => undefined,
    };
  }
  const redis = client as IoRedisClient;
  if (typeof redis?.evalsha !== 'function')
    refuse('createLocks needs a node-redis or ioredis client');
  return {
    run: runner(
      (sha, keys, args) => redis.evalsha(sha, keys.length, ...keys, ...args),
      (source, keys, args) => redis.eval(source, keys.length, ...keys, ...args),
    ),
    isClosed: () => redis.status === 'end',
    link: () => redis.stream,
  };
}

function runner(bySha: Evaluate, bySource: Evaluate): Redis['run'] {
  return ({ sha, source }, keys, args) =>
    // Either driver can be set to give integers as strings.
    bySha(sha, keys, args).then(Number, (error: ForeignError) => {
      if (!matches(/^NOSCRIPT/, error?.message)) throw error;
      return bySource(source, keys, args).then(Number);
    });
}
