import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { listen } from './process.ts';

/** One client's connection through the proxy. */
export interface Link {
  /** Passes bytes on in the direction in which the current chunk was going. */
  forward(bytes: Buffer): void;
  /** Closes both sides, once what has been forwarded is sent. */
  cut(): void;
}

/** Sees each chunk, and forwards all, part or none of it. */
export type Tamper = (chunk: Buffer, direction: 'request' | 'reply', link: Link) => void;

export interface FaultyProxy {
  readonly port: number;
  /** Where new connections go. */
  target: number;
  /** While unset, everything is forwarded. */
  tamper: Tamper | undefined;
  cutAll(): void;
  close(): Promise<void>;
}

/** A TCP proxy on loopback, to a loopback port, that can lose bytes and cut connections. */
export async function startProxy(target: number, tamper?: Tamper): Promise<FaultyProxy> {
  const cuts = new Set<() => void>();
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: proxy.target, host: '127.0.0.1', noDelay: true });
    const cut = (): void => {
      cuts.delete(cut);
      client.destroySoon();
      upstream.destroySoon();
    };
    const relay = (from: Socket, to: Socket, direction: 'request' | 'reply'): void => {
      const link: Link = { cut, forward: (bytes) => void (cuts.has(cut) && to.write(bytes)) };
      from.on('data', (chunk) => {
        if (!cuts.has(cut)) return;
        if (proxy.tamper) proxy.tamper(chunk, direction, link);
        else link.forward(chunk);
      });
      from.on('error', cut).on('close', cut);
    };
    cuts.add(cut);
    relay(client, upstream, 'request');
    relay(upstream, client, 'reply');
  });
  const proxy: FaultyProxy = {
    port: await listen(server),
    target,
    tamper,
    cutAll() {
      for (const cut of cuts) cut();
    },
    async close() {
      const closed = once(server.close(), 'close');
      proxy.cutAll();
      await closed;
    },
  };
  return proxy;
}
