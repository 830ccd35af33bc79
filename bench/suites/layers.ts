// What the thin interfaces add to a call: scopes, classifiers, Lambda and a shared limit.
import type { SQSClient } from '@aws-sdk/client-sqs';
import Bottleneck from 'bottleneck';
import * as cockatiel from 'cockatiel';
import { createRetrier, decide, retry, withScope } from 'dasi';
import { aws } from 'dasi/providers';
import { shareLimits } from 'dasi/redis';
import { withRequestScope } from 'dasi/server';
import { createLambdaHandler } from 'dasi/sqs';
import { Redis } from 'ioredis';
import { startRedis } from '../../test/support/redis.ts';
import { type Comparison, cpuTime, type Suite } from '../harness.ts';

/** Makes the function to time, given the URL of Redis. */
type Contender = (redis: string) => () => unknown;

const succeed = async (): Promise<number> => 1;
const throttled = Object.assign(new Error('Slow down'), {
  name: 'ThrottlingException',
  $metadata: { httpStatusCode: 400 },
});

/** Makes `total` calls after a warm-up, in batches of `size` and then of ten times that. */
function compare(
  title: string,
  [total, size]: [number, number],
  contenders: Record<string, Contender>,
): Comparison<string> {
  const measure = (contender: Contender) => async (redis: string) => {
    const call = contender(redis);
    const time = async (atOnce: number): Promise<number> => {
      const milliseconds = await cpuTime(async () => {
        for (let done = 0; done < total; done += atOnce)
          await Promise.all(Array.from({ length: atOnce }, call));
      });
      return (milliseconds * 1e6) / total;
    };
    await time(size);
    return {
      [`CPU ns each, ${size} at once`]: await time(size),
      [`CPU ns each, ${10 * size} at once`]: await time(10 * size),
    };
  };
  const entries = Object.entries(contenders).map(([name, each]) => [name, measure(each)]);
  return { title, rounds: 3, contenders: Object.fromEntries(entries) };
}

function lambda(size: number): Comparison<string> {
  const Records = Array.from({ length: size }, (_, id) => ({
    ...{ messageId: `${id}`, receiptHandle: `${id}`, body: '{}', messageAttributes: {} },
    attributes: { ApproximateReceiveCount: '1' },
  }));
  return compare(`A Lambda invocation of ${size} records`, [20_000 / size, 1], {
    dasi() {
      // Where all succeed, the only request is the first look at the queues.
      const client = { send: async () => ({}) } as unknown as SQSClient;
      const source = { client, queueUrl: 'work', deadLetterQueueUrl: 'dead' };
      const handler = createLambdaHandler(source, succeed);
      return () => handler({ Records }, { getRemainingTimeInMillis: () => 30_000 });
    },
    'Promise.allSettled': () => () => Promise.allSettled(Records.map(succeed)),
  });
}

export default {
  async setUp() {
    const redis = await startRedis();
    return { context: redis.url, tearDown: () => redis.stop() };
  },
  comparisons: [
    compare('A call under a deadline for its request', [20_000, 10], {
      withScope: () => () => withScope({ timeout: 5000 }, () => retry(succeed)),
      withRequestScope() {
        const [request, response] = [new Request('http://localhost/'), new Response()];
        const handle = (_: Request): Promise<Response> => retry(async () => response);
        const handler = withRequestScope(handle, { timeout: 5000 });
        return () => handler(request);
      },
      cockatiel() {
        const timeout = cockatiel.timeout(5000, cockatiel.TimeoutStrategy.Aggressive);
        const policy = cockatiel.wrap(
          timeout,
          cockatiel.retry(cockatiel.handleAll, { maxAttempts: 7 }),
        );
        return () => policy.execute(succeed);
      },
    }),
    compare('Judging an error', [200_000, 10], {
      decide: () => () => decide(throttled, { attempt: 3 }),
      "a provider's classifier": () => () => aws(throttled),
      'making the error': () => () => new Error('Slow down'),
    }),
    ...[10, 100].map(lambda),
    compare('Under a rate limit that is shared through Redis', [1000, 10], {
      dasi(url) {
        const share = shareLimits(new Redis(url), 'bench');
        return createRetrier({ rateLimit: { limit: 1e9, per: 1000 }, share }).wrap(succeed);
      },
      Bottleneck(url) {
        const connection = new Bottleneck.IORedisConnection({ client: new Redis(url) });
        const limiter = new Bottleneck({ connection, id: `${process.pid}`, reservoir: 1e9 });
        return () => limiter.schedule(succeed);
      },
    }),
  ],
} satisfies Suite<string>;
