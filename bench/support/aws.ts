import type { Strategy } from 'dasi/simulate';

interface AwsStrategy<Token> {
  acquireInitialRetryToken(scope: string): Promise<Token>;
  refreshRetryTokenForRetry(token: Token, info: { errorType: string }): Promise<Token>;
  recordSuccess(token: Token): void;
}

/** Drives one of the AWS SDK's strategies the way its middleware does. */
export function awsStrategy<Token extends { getRetryDelay(): number }>(
  strategy: AwsStrategy<Token>,
): Strategy {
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
