import { unescape as decode } from 'node:querystring';
import { type ChannelModel, connect, type Options } from 'amqplib';
import { OBJECT } from '../../retry/rules.ts';
import { STEP_TIMEOUT } from '../background.ts';
import { LONGEST_RUNG, messageOf, retryName } from '../format.ts';
import { checkSource, NAME } from '../options.ts';

/** A RabbitMQ queue, and how to reach it. */
export interface RabbitMQSource {
  /** An `amqp://` or `amqps://` URL, or amqplib's connection options. */
  url: string | Options.Connect;
  /** The work queue. It must exist, and is never redeclared. */
  queue: string;
  /**
   * Passed to amqplib's `connect`, for certificates and the like.
   * @default none
   */
  socketOptions?: object | undefined;
}

const LONGEST_NAME = 255 - retryName('', LONGEST_RUNG).length;

export function checkRabbitMQSource(source: RabbitMQSource): void {
  checkSource(
    source,
    {
      url: [
        (url) =>
          typeof url === 'string'
            ? /^amqps?:/.test(url) && URL.canParse(url)
            : OBJECT[0](url) && !(url instanceof URL),
        "a string with an amqp:// or amqps:// URL, or amqplib's connection options",
      ],
      queue: [
        (name) => NAME[0](name) && Buffer.byteLength(name as string) <= LONGEST_NAME,
        `a name of 1 to ${LONGEST_NAME} bytes`,
      ],
    },
    { socketOptions: OBJECT },
  );
}

/** The user that the connection logs in as, where the URL says. */
export function userOf({ url, socketOptions }: RabbitMQSource): string | undefined {
  if (socketOptions && 'credentials' in socketOptions) return undefined;
  return (typeof url === 'string' ? decode(new URL(url).username) : url.username) || 'guest';
}

/** Connects. Aborting `cut` destroys the socket, which a blocked broker would otherwise keep open. */
export async function connectTo(source: RabbitMQSource, cut: AbortSignal): Promise<ChannelModel> {
  const options = { noDelay: true, timeout: STEP_TIMEOUT, signal: cut, ...source.socketOptions };
  return connect(source.url, options).then(quiet, (cause) => {
    // amqplib drops the broker's explanation, and names only the frame that it expected.
    if (!/ConnectionOpenOk/.test(messageOf(cause))) throw cause;
    throw new Error('dasi: the virtual host is missing, down or closed to this user', { cause });
  });
}

/** Keeps an `error` event from crashing the process. The call that it failed rejects as well. */
export function quiet<T extends NodeJS.EventEmitter>(emitter: T): T {
  return emitter.on('error', () => {});
}

export function replyCode(error: unknown): unknown {
  return (error as { code?: unknown }).code;
}
