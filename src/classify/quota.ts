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

/** A request's place among all that were sent, and its time in milliseconds. */
export interface Sent {
  readonly number: number;
  readonly at: number;
}

/** What is known of one bucket of tokens. */
interface Usage {
  /** The newest request that it has served, and the tokens that this left. */
  newest: Sent;
  level: number;
  /** The mean cost of `count` requests. */
  cost: number;
  count: number;
}

/** Turns the limits that one dependency's responses report into a number of requests. */
export class QuotaReader {
  readonly #usage = new Map<string, Usage>();
  #sent = 0;
  #unanswered = 0;

  /** Counts a request that is about to be sent. */
  begin(now: number): Sent {
    this.#unanswered++;
    return { number: ++this.#sent, at: now };
  }

  /** A request has been answered, or has failed. */
  end(): void {
    this.#unanswered--;
  }

  /** The tightest quota of a response. */
  read({ headers, ok }: Pick<Response, 'headers' | 'ok'>, sent: Sent): Quota | undefined {
    // A stand-in for `fetch` in a test may give no headers at all.
    const names = headers && limitHeaders(headers);
    // A response from a cache tells of the past.
    if (!names?.length || Number(readHeader(headers, 'age')) > 0) return undefined;
    const limits = readLimits(headers, names);
    if (names.includes(SHOPIFY)) limits.push(readShopify(readHeader(headers, SHOPIFY)));

    let tightest: Quota | undefined;
    for (const limit of limits) {
      if (!(limit.remaining >= 0 && limit.reset > 0) || limit.remaining > limit.size) continue;
      const quota = this.#inRequests(limit, ok, sent);
      if (quota && (!tightest || isTighter(quota, tightest))) tightest = quota;
    }
    return tightest;
  }

  #inRequests(limit: Limit, wasServed: boolean, sent: Sent): Quota | undefined {
    const { name, size, remaining, reset } = limit;
    const isTokens = name.includes('tokens');
    if (!BUCKET.test(name) || !(remaining < size)) {
      // Tokens that show no use show no cost either, and say something only once they are gone.
      if (isTokens && remaining) return undefined;
      return { remaining: Math.floor(remaining), reset, ...(size > 0 && { limit: size }) };
    }
    const rate = (size - remaining) / reset;
    const cost = isTokens ? this.#costOfRequest(limit, rate, wasServed, sent) : 1;
    // Costs vary, so one request's worth of tokens is kept in hand.
    const spare = isTokens ? remaining - cost : remaining;
    const requests = Math.max(Math.floor(spare / cost), 0);
    // Requests overtake each other, so any that is unanswered may be yet to take its part. If they
    // could empty the bucket, the next goes at half the rate of its refill.
    const later = this.#sent - sent.number;
    const earlier = Math.max(this.#unanswered - later, 0);
    const untilNext = Math.min(((requests + 1) * cost - spare) / rate, reset);
    return {
      remaining: Math.max(requests - earlier, 0),
      reset: earlier + later > requests ? (2 * cost) / rate : untilNext,
      limit: 1,
    };
  }

  /** No header gives a request's cost, so it is what has left the bucket for each one served. */
  #costOfRequest(limit: Limit, rate: number, wasServed: boolean, sent: Sent): number {
    const { name, size, remaining } = limit;
    const key = name + size;
    const newest = { number: sent.number - 1, at: sent.at };
    const usage = this.#usage.get(key) ?? { newest, level: size, cost: size, count: 0 };
    // An answer that was overtaken is old news, and its request has been counted.
    if (wasServed && sent.number > usage.newest.number) {
      const expected = Math.min(usage.level + rate * (sent.at - usage.newest.at), size);
      const served = Math.min(sent.number - usage.newest.number, this.#unanswered + 1);
      // A request that was slow to arrive looks free, and so do those that it has overtaken. The
      // more there are, the less can their mean really have fallen.
      const least = usage.count ? Math.max(served - Math.sqrt(served), served / 2) * usage.cost : 0;
      const used = Math.max(expected - remaining, least);
      usage.count = Math.min(usage.count, SPAN) + served;
      usage.cost += (used - served * usage.cost) / usage.count;
      usage.level = remaining;
      usage.newest = sent;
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
