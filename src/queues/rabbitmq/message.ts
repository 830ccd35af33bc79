import type { Message, Options } from 'amqplib';
import { deepCopy } from '../copying.ts';
import { type Notes, omit, readText } from '../format.ts';

const EXCHANGE = 'dasi-exchange';
const ROUTING_KEY = 'dasi-routing-key';
const EXPIRATION = 'dasi-expiration';
const USER_ID = 'dasi-user-id';
const CC = 'dasi-cc';

/**
 * Left out of a copy. `CC` would send it to other queues too, and with an old `x-death` the broker
 * may take the way back from a delay queue for a cycle, and drop it.
 */
const NOT_COPIED = /^(dasi-|(CC|BCC|x-death|x-(delivery|acquired)-count)$|x-(first|last)-death-)/;

/** The message as it was first published, whichever of dasi's queues it has been through. */
export function asPublished<M extends Message>(message: M): M {
  const fields = { ...message.fields };
  const properties = { ...message.properties };
  const { headers } = properties;
  if (headers) {
    properties.headers = omit(headers);
    fields.exchange = readText(headers[EXCHANGE]) ?? fields.exchange;
    fields.routingKey = readText(headers[ROUTING_KEY]) ?? fields.routingKey;
    properties.expiration ??= readText(headers[EXPIRATION]);
    if (Array.isArray(headers[CC])) properties.headers.CC = headers[CC];
  }
  return { ...message, fields, properties };
}

/** The handler's own copy. Only the body and the headers can be more than plain values. */
export function forHandler<M extends Message>({ content, fields, properties }: M): M {
  const own = { ...properties };
  own.headers = deepCopy(own.headers);
  return { fields: { ...fields }, properties: own, content: Buffer.from(content) } as M;
}

/** The properties of a copy that `user` publishes; without `notes`, with no header of dasi's. */
export function copyOf(message: Message, user: string | undefined, notes?: Notes): Options.Publish {
  const { fields, properties } = asPublished(message);
  const { headers = {}, expiration, userId } = properties;
  // The broker refuses a message that claims to come from another user.
  const isOwn = userId === user;
  const kept = notes && {
    [EXCHANGE]: fields.exchange,
    [ROUTING_KEY]: fields.routingKey,
    // As a property, it would cut a wait short and delete a dead letter.
    [EXPIRATION]: expiration,
    [USER_ID]: (isOwn ? undefined : userId) ?? readText(message.properties.headers?.[USER_ID]),
    [CC]: headers.CC,
    ...notes,
  };
  return {
    ...properties,
    headers: { ...omit(headers, NOT_COPIED), ...kept },
    expiration: undefined,
    userId: isOwn ? userId : undefined,
    mandatory: true,
  };
}

/** No fewer bytes than AMQP needs for `value`: a tag and a length, or a number, and its contents. */
export function frameSize(value: unknown): number {
  if (typeof value === 'string' || Buffer.isBuffer(value)) return 5 + Buffer.byteLength(value);
  if (typeof value !== 'object' || !value) return 9;
  let size = 5;
  for (const [name, each] of Object.entries(value)) {
    if (each !== undefined) size += 1 + Buffer.byteLength(name) + frameSize(each);
  }
  return size;
}
