// Each set-up of docs/guides/call-a-service.md, with the framework's own body parser and error handler.
import 'reflect-metadata';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { createAdaptorServer } from '@hono/node-server';
import { All, Body, Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { requestScope, withRequestScope } from 'dasi/server';
import express from 'express';
import fastify from 'fastify';
import { Hono } from 'hono';
import { describe, expect, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { connectTo, exhaust, keepRetrying, outlast, start } from './support.ts';

/** Each gives a server that answers with `handle`'s text, or with a 500 if it throws. */
const FRAMEWORKS = {
  'node:http'(options, handle) {
    const scope = requestScope(options);
    const listener = (request, response) => {
      let body = '';
      request.on('data', (chunk) => {
        body += chunk;
      });
      request.on('end', () =>
        handle(body && JSON.parse(body)).then(
          (text) => response.end(text),
          () => response.writeHead(500).end(),
        ),
      );
    };
    return createServer((request, response) =>
      scope(request, response, () => listener(request, response)),
    );
  },
  Express(options, handle) {
    const app = express().set('env', 'test');
    app.use(requestScope(options));
    app.use(express.json());
    app.all('/', async (request, response) => response.send(await handle(request.body)));
    return createServer(app);
  },
  async Fastify(options, handle) {
    const app = fastify();
    app.addHook('onRequest', requestScope(options));
    app.all('/', (request) => handle(request.body));
    return (await app.ready()).server;
  },
  async "Fastify's raw pair"(options, handle) {
    const [app, scope] = [fastify(), requestScope(options)];
    app.addHook('onRequest', (request, reply, done) => scope(request.raw, reply.raw, done));
    app.all('/', (request) => handle(request.body));
    return (await app.ready()).server;
  },
  async Nest(options, handle) {
    class Root {
      answer(body) {
        return handle(body);
      }
    }
    class App {}
    // Decorators, called by hand.
    Body()(Root.prototype, 'answer', 0);
    All()(Root.prototype, 'answer', Object.getOwnPropertyDescriptor(Root.prototype, 'answer'));
    Controller()(Root);
    Module({ controllers: [Root] })(App);
    const app = await NestFactory.create(App, { logger: false });
    app.use(requestScope(options));
    return (await app.init()).getHttpServer();
  },
  Hono(options, handle) {
    const app = new Hono().onError((_, c) => c.text('failed', 500));
    app.all('/', async (c) =>
      c.text(await handle(c.req.method === 'POST' && (await c.req.json()))),
    );
    const fetch = withRequestScope(app.fetch, options);
    return createAdaptorServer({ fetch, overrideGlobalObjects: false });
  },
};

describe.each(Object.entries(FRAMEWORKS))('%s', (_, create) => {
  const serve = async (options, handle) => start(await create(options, handle));

  test('ends calls at the deadline, so that their fallback answers', async () => {
    const url = await serve({ timeout: 50 }, () => keepRetrying());
    expect(await (await fetch(url)).text()).toBe('timeout');
  });

  test("takes the caller's deadline, and keeps it past a body that arrives late", async () => {
    const url = await serve({}, async ({ sku }) => `${sku}: ${await keepRetrying()}`);
    const connection = connectTo(url);
    const head = 'content-type: application/json\r\ncontent-length: 11\r\nrequest-timeout-ms: 100';
    connection.socket.write(`POST / HTTP/1.1\r\nhost: test\r\n${head}\r\n\r\n{"sku"`);
    await sleep(50);
    connection.socket.write(':"a"}');
    await waitFor('the answer', () => connection.received.includes('a: timeout'), 20_000);
  });

  test('stops retries when the caller hangs up', async () => {
    let call: Promise<unknown>;
    const begin = () => {
      call = keepRetrying();
      return call;
    };
    const connection = connectTo(await serve({}, begin));
    connection.get('/');
    await waitFor('the call', () => !!call);
    connection.socket.destroy();
    expect(await call).toBe('stopped');
  });

  test('tells the caller not to retry a 500, only after retries of its own', async () => {
    const attempts = [3, 1];
    const url = await serve({}, () => exhaust({ maxAttempts: attempts.shift() }));
    const [retried, plain] = [await fetch(url), await fetch(url)];
    expect([retried.status, retried.headers.get('x-should-retry')]).toEqual([500, 'false']);
    expect([plain.status, plain.headers.get('x-should-retry')]).toEqual([500, null]);
  });

  test('leaves work alone once it has answered, though the connection closes', async () => {
    let work: Promise<unknown>;
    const url = await serve({ timeout: 500 }, async () => {
      work = outlast(900);
      return 'accepted';
    });
    const connection = connectTo(url);
    connection.get('/', 'connection: close');
    await waitFor('the answer', () => connection.received.includes('accepted'));
    expect(await work).toBe('done');
  });

  test('gives each request on a connection its own scope', async () => {
    const connection = connectTo(await serve({}, () => outlast(30)));
    connection.get('/', 'request-timeout-ms: 0');
    await waitFor('the first answer', () => connection.received.includes('\r\n\r\n'));
    connection.get('/');
    await waitFor('the second answer', () => connection.received.split('HTTP/1.1').length > 2);
    expect(connection.received).toMatch(/\ntimeout.*\ndone/s);
  });
});
