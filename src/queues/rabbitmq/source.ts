import { unescape as decode } from 'node:querystring';
import { type ChannelModel, connect, type Options } from 'amqplib';
import { OBJECT } from '../../retry/rules.ts';
import { STEP_TIMEOUT } from '../background.ts';
import { LONGEST_RUNG, retryName } from '../format.ts';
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
        (url) => OBJECT[0](url) || (/^amqps?:/.test(String(url)) && URL.canParse(url as string)),
        'an amqp:// or amqps:// URL',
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
  return quiet(await connect(source.url, options));
}

/** Keeps an `error` event from crashing the process. The call that it failed rejects as well. */
export function quiet<T extends NodeJS.EventEmitter>(emitter: T): T {
  return emitter.on('error', () => {});
}

export function replyCode(error: unknown): unknown {
  return (error as { code?: unknown }).code;
}
