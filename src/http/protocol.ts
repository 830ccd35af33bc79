/** On a request: the milliseconds for which its caller will still wait. */
export const REQUEST_TIMEOUT = 'request-timeout-ms';

/** On a 5xx, as `true`: the server failed only because those milliseconds were too few. */
export const REQUEST_TIMED_OUT = 'request-timed-out';

/** Whether a request changes nothing, so that it can be dropped at any moment. */
export function isRead(method: string | undefined): boolean {
  return /^(GET|HEAD|QUERY)$/i.test(method ?? '');
}
