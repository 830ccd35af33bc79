// Runs the manual's recipes as they stand.
import { readFileSync } from 'node:fs';
import * as dasi from 'dasi';
import * as http from 'dasi/http';
import { instantRetries } from 'dasi/testing';
import { transformSync } from 'esbuild';
import OpenAI from 'openai';
import { describe, expect, onTestFinished, test } from 'vitest';
import { answer, drop, failureOf, serve } from '../http/server.ts';
import { pages } from './pages.ts';

const manual = pages.map((page) => readFileSync(page, 'utf8')).join('\n');

/** The exports of the sample under a heading. */
function recipe(heading) {
  const [, sample] = new RegExp(`## ${heading}.*?\`\`\`ts\\n(.*?)\`\`\``, 's').exec(manual);
  const module = { exports: {} };
  const { code } = transformSync(sample, { loader: 'ts', format: 'cjs' });
  new Function('module', 'require', code)(module, (name) => ({ dasi, 'dasi/http': http })[name]);
  return module.exports;
}

const json = (status, body, headers = {}) =>
  answer(status, { 'content-type': 'application/json', ...headers }, JSON.stringify(body));
const clientOf = ({ url }) => new OpenAI({ baseURL: url, apiKey: 'dummy', maxRetries: 0 });
const completion = (response, { body }) =>
  json(200, { choices: [{ message: { content: JSON.parse(body).messages[0].content } }] })(
    response,
  );
const noCredit = json(429, { error: { type: 'insufficient_quota', code: 'insufficient_quota' } });

async function collect(items, into = []) {
  for await (const item of items) into.push(item);
  return into;
}

describe('a bulk LLM job', () => {
  const texts = Array.from({ length: 60 }, (_, index) => `text ${index}`);

  test('answers every item, through refusals and overload', async () => {
    const server = await serve(
      json(429, {}, { 'retry-after-ms': '50' }),
      json(529, {}),
      drop,
      completion,
    );
    const summaries = await recipe('A bulk LLM job').summarize(clientOf(server), 'model', texts);
    expect(summaries).toEqual(texts.map((text) => `Summarize: ${text}`));
  });

  test('ends when there is no credit', async () => {
    const server = await serve(noCredit);
    const error = await failureOf(
      recipe('A bulk LLM job').summarize(clientOf(server), 'model', texts),
    );
    expect(dasi.retryInfo(error).reason).toBe('no-credit');
    expect(server.received.length).toBeLessThan(texts.length);
  });
});

test.each([
  ['is down', json(503, {}), 2, true],
  ['has no credit', noCredit, 1, true],
  ['refuses the request', json(400, {}), 1, false],
])('failing over when the first provider %s', async (_, reply, requests, failsOver) => {
  onTestFinished(instantRetries());
  const server = await serve(reply);
  const askFirst = () => clientOf(server).chat.completions.create({ model: 'model', messages: [] });
  const outcome = await recipe('Failing over')
    .answer(askFirst, () => 'second')
    .catch(() => 'thrown');
  expect([outcome, server.received.length]).toEqual([failsOver ? 'second' : 'thrown', requests]);
});

describe('a streamed LLM answer', () => {
  const event = (content) => `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`;
  const headers = { 'content-type': 'text/event-stream' };
  const whole = answer(
    200,
    headers,
    `${event('')}${event('The total')}${event(' is 42.')}data: [DONE]\n\n`,
  );
  const words = (server) =>
    recipe('A streamed LLM answer').streamAnswer(clientOf(server), 'model', 'Sum');

  test('is retried until its first word', async () => {
    onTestFinished(instantRetries());
    const cutEarly = (response) =>
      response.writeHead(200, headers).write(event(''), () => response.destroy());
    expect(await collect(words(await serve(json(529, {}), cutEarly, whole)))).toEqual([
      'The total',
      ' is 42.',
    ]);
  });

  test('is never repeated after it', async () => {
    const server = await serve(
      (response) => response.writeHead(200, headers).write(event('The total')),
      whole,
    );
    const stream = words(server);
    expect((await stream.next()).value).toBe('The total');
    for (const response of server.unfinished) response.destroy();
    expect(dasi.retryInfo(await failureOf(stream.next())).reason).toBe('unsafe');
    expect(server.received).toHaveLength(1);
  });
});

test('a GitHub sync follows its pages through both kinds of limit', async () => {
  onTestFinished(instantRetries());
  const reset = Math.ceil(Date.now() / 1000) + 2400;
  const page = (number) => (response) =>
    json(
      200,
      [number],
      number < 3 ? { link: `<${server.url}/?page=${number + 1}>; rel="next"` } : {},
    )(response);
  const server = await serve(
    page(1),
    json(403, {}, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': reset }),
    page(2),
    json(403, {}, { 'retry-after': '60' }),
    page(3),
  );
  expect(await collect(recipe('A GitHub sync').pagesOf(server.url, 'dummy'))).toEqual([
    [1],
    [2],
    [3],
  ]);
});

test('a GraphQL POST is resent when throttled inside a 200, and takes a 204', async () => {
  onTestFinished(instantRetries());
  const server = await serve(
    json(200, { errors: [{ extensions: { code: 'THROTTLED' } }] }),
    answer(204),
  );
  expect((await recipe('A GraphQL API').graphql(server.url, '{ shop }')).status).toBe(204);
  expect(server.bodies()).toEqual(Array(2).fill('{"query":"{ shop }"}'));
});

test('an event feed goes on after its last whole event, and stops at a 401', async () => {
  onTestFinished(instantRetries());
  const server = await serve(
    answer(200, {}, '{"id":"1"}\n\n{"id":"2"}\n{"id"'),
    ...Array(12).fill(answer(503)),
    drop,
    answer(200, {}, '{"id":"3"}\n'),
    answer(401),
  );
  const events = [];
  await failureOf(
    collect(
      recipe('A reconnecting event feed').follow(server.url, new AbortController().signal),
      events,
    ),
  );
  expect(events.map(({ id }) => id)).toEqual(['1', '2', '3']);
  expect([1, -2, -1].map((at) => server.received.at(at).headers['last-event-id'])).toEqual([
    '2',
    '2',
    '3',
  ]);
});
