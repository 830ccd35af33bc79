import { promisify } from 'node:util';
import { Metadata, Server, ServerCredentials } from '@grpc/grpc-js';
import { onTestFinished } from 'vitest';

export const bytes = (message: Buffer) => message;

export const succeed = (reply) => reply(null, Buffer.from('created'));

export function fail(code: number, trailers = {}) {
  const metadata = new Metadata();
  for (const [name, value] of Object.entries(trailers)) metadata.set(name, value);
  return (reply) => reply({ code, details: 'no', metadata });
}

/** Serves one unary method: each reply in turn, and then the last. It closes when the test ends. */
export async function serveGrpc(path: string, replies, options = {}) {
  const calls = [];
  const server = new Server(options);
  const handle = (call, reply) => replies[Math.min(calls.push(call), replies.length) - 1](reply);
  server.register(path, handle, bytes, bytes, 'unary');
  onTestFinished(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  return { port: await bind('127.0.0.1:0', ServerCredentials.createInsecure()), calls };
}
