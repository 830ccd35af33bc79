import { SQSClient } from '@aws-sdk/client-sqs';
import { freePort, startDaemon, waitFor } from './process.ts';

export interface SqsEmulator {
  readonly port: number;
  readonly endpoint: string;
  stop(): Promise<void>;
}

const SERVE = `
const { buildApp } = await import('fauxqs');
await buildApp({ logger: false }).listen({ host: '127.0.0.1', port: Number(process.argv[1]) });
console.log('listening');
`;

/** Starts fauxqs, an SQS emulator, in a process of its own on a free loopback port. */
export async function startSqs(): Promise<SqsEmulator> {
  const port = await freePort();
  const args = ['--input-type=module', '--eval', SERVE, `${port}`];
  const daemon = startDaemon(process.execPath, args, { cwd: import.meta.dirname });
  await waitFor('fauxqs', () => daemon.output().includes('listening'));
  return { port, endpoint: `http://127.0.0.1:${port}`, stop: () => daemon.kill() };
}

/** A client that talks to `endpoint` and nothing else, and makes no retries of its own. */
export function sqsClient(endpoint: string): SQSClient {
  return new SQSClient({
    endpoint,
    region: 'us-east-1',
    credentials: { accessKeyId: 'test', secretAccessKey: 'test' },
    useQueueUrlAsEndpoint: false,
    defaultsMode: 'legacy',
    maxAttempts: 1,
  });
}
