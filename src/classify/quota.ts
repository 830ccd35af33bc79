import type { Quota } from './diagnosis.ts';
import { type Limit, limitHeaders, readHeader, readLimits } from './hints.ts';

/** These dialects refill steadily, and their reset is the time until they are full. */
const BUCKET = /requests|tokens|shopify/;

/** Shopify gives `used/size`, and empties a bucket of any size in 20 s. */
const SHOPIFY = 'x-shopify-shop-api-call-limit';
const SHOPIFY_DRAIN = 20_000;

/** How many of the latest requests the estimate of a request's cost in tokens follows. */
const SPAN = 50;

/** The most that a request is taken to cost, as a share of its bucket: others use that too. */
const LARGEST_SHARE = 0.1;

/** Each model has buckets of its own. Past this many, the estimates start again. */
const MOST_BUCKETS = 32;

/** What is known of one bucket of tokens. */
interface Usage {
  /** The tokens that it held at the time `at`. */
  level: number;
  at: number;
  /** The mean cost of `count` requests. */
  cost: number;
  count: number;
}

/** Turns the limits that one dependency's responses report into a number of requests. */
export class QuotaReader {
  readonly #usage = new Map<string, Usage>();

  /** The tightest quota of a response that arrived at `now`, on a clock in milliseconds. */
  read({ headers, ok }: Pick<Response, 'headers' | 'ok'>, now: number): Quota | undefined {
    // A stand-in for `fetch` in a test may give no headers at all.
    const names = headers && limitHeaders(headers);
    // A response from a cache tells of the past.
    if (!names?.length || Number(readHeader(headers, 'age')) > 0) return undefined;
    const limits = readLimits(headers, names);
    if (names.includes(SHOPIFY)) limits.push(readShopify(readHeader(headers, SHOPIFY)));

    let tightest: Quota | undefined;
    for (const limit of limits) {
      if (!(limit.remaining >= 0 && limit.reset > 0) || limit.remaining > limit.size) continue;
      const quota = this.#inRequests(limit, ok, now);
      if (quota && (!tightest || isTighter(quota, tightest))) tightest = quota;
    }
    return tightest;
  }

  #inRequests(limit: Limit, wasServed: boolean, now: number): Quota | undefined {
    const { name, size, remaining, reset } = limit;
    const isTokens = name.includes('tokens');
    if (!BUCKET.test(name) || !(remaining < size)) {
      // Tokens that show no use show no cost either, and say something only once they are gone.
      if (isTokens && remaining) return undefined;
      return { remaining: Math.floor(remaining), reset, ...(size > 0 && { limit: size }) };
    }
    const rate = (size - remaining) / reset;
    const cost = isTokens ? this.#costOfRequest(limit, rate, wasServed, now) : 1;
    // Costs vary, so one request's worth of tokens is kept in hand.
    const spare = isTokens ? remaining - cost : remaining;
    const requests = Math.max(Math.floor(spare / cost), 0);
    const untilNext = ((requests + 1) * cost - spare) / rate;
    return { remaining: requests, reset: Math.min(untilNext, reset), limit: requests + 1 };
  }

  /** No header gives a request's cost, so it is what has left the bucket for each one served. */
  #costOfRequest(limit: Limit, rate: number, wasServed: boolean, now: number): number {
    const { name, size, remaining } = limit;
    const key = name + size;
    const usage = this.#usage.get(key) ?? { level: size, at: now, cost: size, count: 0 };
    if (wasServed) {
      const expected = Math.min(usage.level + rate * (now - usage.at), size);
      // Answers overtake each other, and a fuller bucket than expected is old news.
      usage.level = Math.min(expected, remaining);
      usage.at = now;
      usage.count = Math.min(usage.count + 1, SPAN);
      usage.cost += (expected - usage.level - usage.cost) / usage.count;
      if (this.#usage.size >= MOST_BUCKETS) this.#usage.clear();
      this.#usage.set(key, usage);
    }
    return Math.max(Math.min(usage.cost, size * LARGEST_SHARE), 1);
  }
}

function readShopify(value: string): Limit {
  const [used = NaN, size = NaN] = value.split('/').map(Number);
  return { name: SHOPIFY, size, remaining: size - used, reset: (SHOPIFY_DRAIN * used) / size };
}

function isTighter(quota: Quota, other: Quota): boolean {
  return (quota.remaining - other.remaining || other.reset - quota.reset) < 0;
}
