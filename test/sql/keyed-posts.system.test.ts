import { fork } from 'node:child_process';
import { once } from 'node:events';
import { retry } from 'dasi';
import { createFetch } from 'dasi/http';
import { seededRandom } from 'dasi/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { bundle } from '../support/bundle.ts';
import { startProxy } from '../support/proxy.ts';
import { ENGINES, useDatabase } from './engines.ts';

const SERVER = await bundle(new URL('keyed-server.ts', import.meta.url));
const POSTS = 2000;
const CLIENTS = 4;
const LANES = 16;

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);

  test('2,000 keyed POSTs apply once each, through cut links, killed servers and a restart', async () => {
    const random = seededRandom(15);
    const cuts = { commit: 0, http: 0 };
    lab.proxy.tamper = (chunk, direction, link) => {
      if (direction === 'reply' || !chunk.includes('COMMIT') || random() > 0.03)
        return link.forward(chunk);
      if (cuts.commit++ % 2) link.forward(chunk);
      link.cut();
    };
    const url = lab.server.url.replace(lab.server.port, lab.proxy.port);

    async function spawn() {
      const child = fork(SERVER, [url]);
      onTestFinished(() => void child.kill('SIGKILL'));
      const [port] = await once(child, 'message');
      return { child, port };
    }
    const servers = await Promise.all(
      [0, 1].map(async () => {
        const { child, port } = await spawn();
        const front = await startProxy(port, (chunk, direction, link) => {
          if (direction === 'request' || random() > 0.02) return link.forward(chunk);
          cuts.http++;
          link.cut();
        });
        onTestFinished(() => front.close());
        return { child, front };
      }),
    );
    async function replace(server) {
      const { child, port } = await spawn();
      server.child.kill('SIGKILL');
      server.child = child;
      server.front.target = port;
    }
    const faults = {
      400: () => replace(servers[0]),
      900: () => lab.server.kill().then(lab.server.start),
      1400: () => replace(servers[1]),
    };

    const options = { totalTimeout: 250_000, baseDelay: 20, maxDelay: 500 };
    const clients = Array.from({ length: CLIENTS }, () => createFetch(options));
    const post = (id, turn) =>
      retry(
        async () => {
          const response = await clients[turn % CLIENTS](
            `http://127.0.0.1:${servers[turn % 2].front.port}/`,
            {
              method: 'POST',
              headers: { 'Idempotency-Key': `key-${id}` },
              body: JSON.stringify({ id }),
            },
          );
          return await response.json();
        },
        { shouldRetry: () => true },
      );

    let next = 0;
    const answers = [];
    async function lane() {
      for (let id = next++; id < POSTS; id = next++) {
        // One in four also goes to the other server at the same moment.
        const turns = id % 4 ? [id] : [id, id + 1];
        const [, first, twin = first] = await Promise.all([
          faults[id]?.(),
          ...turns.map((turn) => post(id, turn)),
        ]);
        expect(twin).toEqual(first);
        answers[id] = first;
      }
    }
    await Promise.all(Array.from({ length: LANES }, lane));

    expect(answers.filter(({ error }) => error)).toEqual([]);
    expect(await lab.notes()).toEqual([...answers.keys()]);
    const stored = (await lab.sql('SELECT result FROM dasi_keys')).map(({ result }) =>
      JSON.parse(result),
    );
    expect(stored.sort((a, b) => a.id - b.id)).toEqual(answers);
    expect(Math.min(cuts.commit, cuts.http)).toBeGreaterThan(20);
  });
});
