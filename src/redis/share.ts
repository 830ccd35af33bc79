import { hash } from 'node:crypto';
import { setTimeout } from 'node:timers';
import { type Clock, systemClock } from '../retry/clock.ts';
import { assignOptions, check, FUNCTION, NAME } from '../retry/rules.ts';
import type { Share } from '../traffic/share.ts';
import { adapt, type IoRedisClient, type NodeRedisClient } from './client.ts';
import { Portion } from './portion.ts';
import { keyPrefix } from './script.ts';
import { REPORT } from './share-script.ts';
import { type Link, SharedBudget } from './shared-budget.ts';

/** Options of `shareLimits`. */
export interface ShareOptions {
  /**
   * Called with the reason each time that Redis stops answering, and the process goes on with its
   * own part of the limits. It is not awaited, and what it throws is ignored.
   * @default none
   */
  onError?: ((error: unknown) => unknown) | undefined;
}

const BACKGROUND: Clock = {
  now: () => systemClock.now(),
  schedule(callback, delay) {
    const timer = setTimeout(callback, delay).unref();
    return () => timer.close();
  },
};

/**
 * For the `share` option: processes that give one `name` keep their rate limits together, and hear
 * each other's refusals. The client stays yours to connect and to close.
 *
 * @param client A client or cluster of node-redis or ioredis.
 * @example
 * createRetrier({ rateLimit: { limit: 500, per: 60_000 }, share: shareLimits(redis, 'openai') });
 */
export function shareLimits(
  client: NodeRedisClient | IoRedisClient,
  name: string,
  options: ShareOptions = {},
): Share {
  const redis = adapt(client, 'shareLimits');
  check("the share's name", name, NAME);
  const { onError } = assignOptions<ShareOptions>({}, options, { onError: FUNCTION });
  const tell = async (error: unknown): Promise<unknown> => onError?.(error);
  return {
    join(membership) {
      const { limits, key, clock } = membership;
      // A key may hold a secret.
      const fullName = key ? `${name}#${hash('sha256', key).slice(0, 16)}` : name;
      const prefix = keyPrefix(fullName);
      // Of limits with one span and unit, which have one log, only the lowest matters.
      const all = limits.map((limit) => new Portion(limit)).sort((a, b) => b.limit - a.limit);
      const portions = [...new Map(all.map((portion) => [portion.id, portion])).values()];
      const keys = [
        `${prefix}:share:${fullName}`,
        ...portions.map(({ id }) => `${prefix}:spent:${id}:${fullName}`),
      ];
      const link: Link = {
        send: async (report) =>
          JSON.parse(`${await redis.evaluate(REPORT, keys, [JSON.stringify(report)])}`),
        clock: clock === systemClock ? BACKGROUND : clock,
        onLost: (error) => void tell(error).catch(() => {}),
      };
      return new SharedBudget(portions, link, membership);
    },
  };
}
