import { requireProgram } from './install.ts';
import { startDaemon, waitFor } from './process.ts';

export interface KafkaMock {
  readonly port: number;
  readonly brokers: string[];
  stop(): Promise<void>;
}

/**
 * Starts librdkafka's mock cluster, which lives inside kcat, on a loopback port of its choice. It
 * makes a topic, with four partitions, when one is first named, and keeps 5 MB of each partition.
 */
export async function startKafka(): Promise<KafkaMock> {
  // kcat wants a broker and a topic. The mock replaces the first, and nothing is sent to the second.
  const args = ['-b', '127.0.0.1:1', '-X', 'test.mock.num.brokers=1', '-P', '-t', 'idle'];
  const daemon = startDaemon(requireProgram('kcat'), args);
  const port = Number(
    await waitFor('the Kafka mock', () => /with 127\.0\.0\.1:(\d+)/.exec(daemon.output())?.[1]),
  );
  return { port, brokers: [`127.0.0.1:${port}`], stop: () => daemon.kill() };
}
