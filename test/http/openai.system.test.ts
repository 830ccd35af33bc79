import { createFetch } from 'dasi/http';
import { seededRandom } from 'dasi/testing';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { tokenLimits } from '../support/token-api.ts';
import { serve } from './server.ts';

const CALLS = 1000;

test.each([
  ['requests', { requests: 200, tokens: 400_000 }],
  ['tokens', { requests: 1000, tokens: 100_000 }],
])("OpenAI's SDK is hardly ever refused where %s run out first", async (_, sizes) => {
  const random = seededRandom(1);
  const take = tokenLimits(sizes, 3000, () => performance.now());
  const server = await serve((response, { body }) => {
    const { status, headers } = take(JSON.parse(body.toString()).max_tokens);
    const answer =
      status === 200
        ? { choices: [{ message: { content: 'yes' } }] }
        : { error: { code: 'rate_limit_exceeded' } };
    const latency = status === 200 ? 50 + 200 * random() : 0;
    setTimeout(() => response.writeHead(status, headers).end(JSON.stringify(answer)), latency);
  });
  const openai = new OpenAI({
    baseURL: server.url,
    apiKey: 'dummy',
    fetch: createFetch(),
    maxRetries: 0,
  });
  const start = performance.now();
  const answers = await Promise.all(
    Array.from({ length: CALLS }, () =>
      openai.chat.completions.create({
        model: 'any',
        messages: [{ role: 'user', content: 'Well?' }],
        max_tokens: Math.round(200 + 600 * random()),
      }),
    ),
  );
  const refused = server.received.length - CALLS;
  console.log(`${refused} refused, in ${Math.round(performance.now() - start)} ms`);
  expect(answers.every(({ choices }) => choices[0].message.content === 'yes')).toBe(true);
  expect(refused).toBeLessThan(CALLS / 100);
});
