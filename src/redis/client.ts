import type { ForeignError } from '../classify/foreign.ts';
import { matches } from '../classify/foreign.ts';
import { refuse } from '../retry/rules.ts';
import type { Script } from './script.ts';

/** The part of a node-redis client, cluster, pool or sentinel that dasi uses. */
export interface NodeRedisClient {
  evalSha(sha: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  eval(source: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  readonly isOpen?: boolean;
}

/** The part of an ioredis client or cluster that dasi uses. */
export interface IoRedisClient {
  evalsha(sha: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
  eval(source: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
  readonly status?: string;
  readonly stream?: unknown;
}

/** Either driver, as dasi sees it. */
export interface Redis {
  evaluate(script: Script, keys: string[], args: string[]): Promise<unknown>;
  /** Whether its owner has closed it, or it has stopped reconnecting. */
  isClosed(): boolean;
  /** Gives a test of whether the driver may since have sent its unanswered commands a second time. */
  watchLinks(): () => boolean;
}

type Evaluate = (script: string, keys: string[], args: string[]) => Promise<unknown>;

/** `user` names the function that was given the client. */
export function adapt(client: NodeRedisClient | IoRedisClient, user: string): Redis {
  if (typeof (client as NodeRedisClient | undefined)?.evalSha === 'function') {
    const redis = client as NodeRedisClient;
    return {
      evaluate: runner(
        (sha, keys, args) => redis.evalSha(sha, { keys, arguments: args }),
        (source, keys, args) => redis.eval(source, { keys, arguments: args }),
      ),
      isClosed: () => redis.isOpen === false,
      watchLinks: () => () => false,
    };
  }
  const redis = client as IoRedisClient;
  if (typeof redis?.evalsha !== 'function') refuse(`${user} needs a node-redis or ioredis client`);
  return {
    evaluate: runner(
      (sha, keys, args) => redis.evalsha(sha, keys.length, ...keys, ...args),
      (source, keys, args) => redis.eval(source, keys.length, ...keys, ...args),
    ),
    isClosed: () => redis.status === 'end',
    watchLinks() {
      const links = linksOf(redis).filter(Boolean);
      return () => links.some((link) => Object(link).destroyed || !linksOf(redis).includes(link));
    },
  };
}

/** A cluster has a socket for each node. */
function linksOf(redis: IoRedisClient): unknown[] {
  const { nodes } = redis as { nodes?(): IoRedisClient[] };
  return (nodes?.call(redis) ?? [redis]).map(({ stream }) => stream);
}

function runner(bySha: Evaluate, bySource: Evaluate): Redis['evaluate'] {
  return ({ sha, source }, keys, args) =>
    bySha(sha, keys, args).catch((error: ForeignError) => {
      if (!matches(/^NOSCRIPT/, error?.message)) throw error;
      return bySource(source, keys, args);
    });
}
