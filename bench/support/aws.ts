import type { StandardRetryStrategy } from '@smithy/util-retry';
import type { Strategy } from 'dasi/simulate';

type Methods = 'acquireInitialRetryToken' | 'refreshRetryTokenForRetry' | 'recordSuccess';

/** Drives one of the AWS SDK's strategies the way its middleware does. */
export function awsStrategy(strategy: Pick<StandardRetryStrategy, Methods>): Strategy {
  return async (operation) => {
    let token = await strategy.acquireInitialRetryToken('scope');
    for (;;) {
      try {
        const result = await operation();
        strategy.recordSuccess(token);
        return result;
      } catch (error) {
        const errorType =
          (error as { status?: number }).status === 429 ? 'THROTTLING' : 'TRANSIENT';
        token = await strategy.refreshRetryTokenForRetry(token, { errorType });
        await new Promise((resolve) => setTimeout(resolve, token.getRetryDelay()));
      }
    }
  };
}
