export { createFetch } from './http/fetch.ts';
export type {
  FetchOptions,
  RequestRetryOptions,
  ResponseVerdict,
  RetryingFetch,
  RetryingRequestInit,
} from './http/options.ts';
export { ResponseError } from './http/status.ts';
