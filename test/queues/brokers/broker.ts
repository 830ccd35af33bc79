// One face for the three brokers, so that the same tests run on each.
import type {
  ConsumeOptions,
  Consumer,
  DeadLetter,
  Handler,
  RedriveOptions,
} from '../../../src/sqs.ts';

export interface Sent {
  body: string | Buffer;
  /** A routing key, a message group or a record key. */
  key?: string;
  headers?: Record<string, string | Buffer>;
}

/** A message in any broker's form, made comparable. */
export interface Seen {
  body: Buffer;
  text: string;
  key: string | undefined;
  headers: Record<string, Buffer>;
}

export interface TestQueue {
  readonly name: string;
  create(): Promise<void>;
  send(messages: (Sent | string)[]): Promise<void>;
  /** Sends a message to where the consumer would trust dasi's headers on it. */
  sendAsRetry(message: Sent): Promise<void>;
  consume(handler: Handler<Seen>, options?: ConsumeOptions<unknown>): Promise<Consumer>;
  redrive(options?: RedriveOptions): Promise<number>;
  /** Everything that `deadLetters` gives. */
  letters(options?: RedriveOptions): Promise<DeadLetter<Seen>[]>;
  /** Messages that the broker still holds for this consumer, dead letters aside. */
  remaining(): Promise<number>;
  deadCount(): Promise<number>;
  /** Reads the dead letters, and leaves them where they are. */
  dead(): Promise<Seen[]>;
}

export function seen(body: string | Buffer, key: string | undefined, headers: object = {}): Seen {
  const bytes = (value: unknown) => (Buffer.isBuffer(value) ? value : Buffer.from(String(value)));
  return {
    body: bytes(body),
    text: body.toString(),
    key,
    headers: Object.fromEntries(Object.entries(headers).map(([name, each]) => [name, bytes(each)])),
  };
}

export async function collect<M>(
  letters: AsyncIterable<DeadLetter<M>>,
  view: (message: M) => Seen,
) {
  const all: DeadLetter<Seen>[] = [];
  for await (const letter of letters) all.push({ ...letter, message: view(letter.message) });
  return all;
}

export function sent(message: Sent | string): Sent {
  return typeof message === 'string' ? { body: message } : message;
}

export function numbers(count: number): string[] {
  return Array.from({ length: count }, (_, at) => `${at}`);
}

export function chunks<T>(items: T[], size: number): T[][] {
  const length = Math.ceil(items.length / size);
  return Array.from({ length }, (_, at) => items.slice(at * size, (at + 1) * size));
}
