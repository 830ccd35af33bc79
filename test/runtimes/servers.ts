import { execFileSync } from 'node:child_process';
import { createServer, type Server, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { requireProgram } from '../support/install.ts';
import { freePort, listen } from '../support/process.ts';

async function start(server: Server, scheme = 'http'): Promise<string> {
  return `${scheme}://127.0.0.1:${await listen(server)}`;
}

function createDoomedServer(): Server {
  const server = createServer((request, response) => {
    if (request.method === 'POST') server.close().closeAllConnections();
    else response.writeHead(200, { 'access-control-allow-origin': '*' }).end();
  });
  return server;
}

/** The servers that smoke.js expects, for one test. */
export async function startServers() {
  const closed = `http://127.0.0.1:${await freePort()}`;
  const seen = new Map<string, string[]>();
  const doomed = createDoomedServer();

  const api = createServer(async (request, response: ServerResponse) => {
    if (request.url === '/open') return response.end();
    // Some runtimes resend by themselves on a connection that has been used before.
    response.setHeader('connection', 'close');
    const body = await text(request).catch(() => '');
    const [, name = '', script = ''] = request.url.split('/');
    if (name === 'seen') return response.end(JSON.stringify(seen.get(script) ?? []));
    if (name === 'doomed') return response.end(await start(doomed));

    const history = [...(seen.get(name) ?? []), `${request.method} ${body}`.trim()];
    seen.set(name, history);
    const steps = script.split(',');
    const step = steps[history.length - 1] ?? steps.at(-1);
    const replies = {
      drop: () => response.destroy(),
      reset: () => request.socket.resetAndDestroy(),
      nonsense: () => request.socket.end('nonsense\r\n\r\n'),
      hang: () => {},
      cut: () =>
        response.writeHead(200, { 'content-length': 99 }).write('half', () => request.socket.end()),
      endless: () => response.writeHead(200, { 'content-type': 'image/png' }).write('start'),
      large: () => response.writeHead(503).end(Buffer.alloc(1e6, 'x')),
      tomorrow: () => response.writeHead(429, { 'retry-after': 86_400 }).end(),
      loop: () => response.writeHead(302, { location: request.url }).end(),
      away: () => response.writeHead(303, { location: closed }).end(),
      echo: () =>
        response.writeHead(200, { 'content-type': request.headers['content-type'] }).end(body),
    };
    if (replies[step]) replies[step]();
    else response.writeHead(Number(step || 200), { location: request.url }).end(`status ${step}`);
  });

  const pem = execFileSync(
    requireProgram('openssl'),
    'req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=localhost'.split(' '),
    { stdio: 'pipe' },
  );
  const untrusted = createTlsServer({ key: pem, cert: pem });

  onTestFinished(() => {
    for (const server of [api, untrusted, doomed]) server.close().closeAllConnections();
  });
  return { api: await start(api), closed, untrusted: await start(untrusted, 'https') };
}
