export { type FetchHandler, withRequestScope } from './server/handler.ts';
export {
  type Middleware,
  type NodeRequest,
  type NodeResponse,
  requestScope,
} from './server/middleware.ts';
export type { RequestScopeOptions } from './server/options.ts';
