// The table of docs/reference/errors.md, made from the errors of the real clients.
import { readFileSync } from 'node:fs';
import { decide, retry, retryInfo } from 'dasi';
import { google } from 'dasi/providers';
import { describe, expect, test } from 'vitest';
import { diagnose } from '../../src/classify/classify.ts';
import { answer, drop, failureOf, serve } from '../http/server.ts';
import { clients } from './clients.ts';

const json = (status, body, headers = {}) =>
  answer(status, { 'content-type': 'application/json', ...headers }, JSON.stringify(body));
const problem = (status, fields = {}, headers = {}) =>
  json(status, { error: { message: 'No', ...fields } }, headers);
const s3 = (status, code, headers = {}) =>
  answer(status, headers, `<Error><Code>${code}</Code><Message>No</Message></Error>`);
const wait = { 'retry-after': '7' };
const geminiLimit = (quotaId) =>
  problem(429, {
    status: 'RESOURCE_EXHAUSTED',
    details: [{ violations: [{ quotaId }] }, { retryDelay: '7s' }],
  });

const USUAL = {
  404: problem(404),
  401: problem(401),
  'Rate limit': problem(429, {}, wait),
  Overload: problem(529),
  'No credit': problem(429, { type: 'insufficient_quota', code: 'insufficient_quota' }),
  Reset: drop,
};

/** Where a client's own service answers in another way, or never (`undefined`). */
const OWN = {
  S3: {
    404: s3(404, 'NoSuchKey'),
    401: s3(403, 'InvalidAccessKeyId'),
    'Rate limit': s3(503, 'SlowDown', { 'x-amz-retry-after': '7000' }),
    Overload: s3(500, 'InternalError'),
    'No credit': undefined,
  },
  DynamoDB: {
    404: json(400, { __type: 'ResourceNotFoundException' }),
    401: json(400, { __type: 'UnrecognizedClientException' }),
    'Rate limit': json(400, { __type: 'ProvisionedThroughputExceededException' }, wait),
    'No credit': undefined,
  },
  Octokit: {
    'Rate limit': json(403, {}, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '7' }),
    'No credit': undefined,
  },
  Slack: {
    404: json(200, { ok: false, error: 'channel_not_found' }),
    401: json(200, { ok: false, error: 'invalid_auth' }),
    Overload: json(200, { ok: false, error: 'service_unavailable' }),
    'No credit': undefined,
  },
  Discord: { 'No credit': undefined },
  Anthropic: {
    'No credit': problem(429, { details: { error_code: 'enforced_spend_limit_reached' } }),
  },
  Gemini: {
    'Rate limit': geminiLimit('GenerateRequestsPerMinutePerProjectPerModel'),
    'No credit': geminiLimit('GenerateRequestsPerDayPerProjectPerModel'),
  },
};

const [[, ...situations], , ...rows] = readFileSync('docs/reference/errors.md', 'utf8')
  .match(/^\| Client \|.*?\n\n/ms)[0]
  .trim()
  .split('\n')
  .map((line) => line.slice(2, -2).split(' | '));

const asIs = (error) => error;
const wrapped = (cause) => new Error('Could not load', { cause: new Error('Failed', { cause }) });

async function errorFrom(client, reply) {
  return failureOf(clients[client]((await serve(reply)).url, new AbortController().signal));
}

function outcomeOf(error) {
  const decision = decide(error, { attempt: 1, random: () => 0 });
  if (!decision.retry)
    return { permanent: 'stops', 'no-credit': 'falls back', nested: 'falls back' }[decision.reason];
  return { 0: 'retries', 7000: 'waits' }[decision.delay];
}

/** A signal that `retry` knows nothing of aborts while the first request is in flight. */
async function outcomeOfCancelling(client, wrap) {
  const controller = new AbortController();
  const server = await serve(() => controller.abort());
  const operation = () =>
    clients[client](server.url, controller.signal).catch((error) => Promise.reject(wrap(error)));
  const { reason } = retryInfo(await failureOf(retry(operation, { baseDelay: 1, maxAttempts: 3 })));
  expect(server.received).toHaveLength(1);
  return reason === 'permanent' ? 'stops' : 'retries';
}

test('the table has every client and every situation', () => {
  expect(rows.map(([client]) => client)).toEqual(Object.keys(clients));
  expect(new Set(situations)).toEqual(new Set([...Object.keys(USUAL), 'Cancelled']));
});

describe.each(rows)('%s', (client, ...cells) => {
  const replies = { ...USUAL, ...OWN[client] };
  const cases = situations.map((situation, index) => [situation, cells[index].replace('¹', '')]);
  test.each(cases.filter(([, cell]) => cell !== '–'))('%s: %s', async (situation, expected) => {
    if (situation === 'Cancelled') {
      for (const wrap of [asIs, wrapped])
        expect(await outcomeOfCancelling(client, wrap)).toBe(expected);
      return;
    }
    const error = await errorFrom(client, replies[situation]);
    expect([error, wrapped(error)].map(outcomeOf)).toEqual([expected, expected]);
    if (situation === 'Rate limit') expect(diagnose(error).health).toBe('throttled');
    if (/^40/.test(situation)) expect(diagnose(error).health).toBe('well');
  });
});

test.each([
  ['OpenAI', problem(500, {}, { 'x-should-retry': 'false' }), 'falls back'],
  ['OpenAI', problem(409, {}, { 'x-should-retry': 'true' }), 'retries'],
  ['OpenAI', problem(400, { message: 'Unknown model: insufficient_quota' }), 'stops'],
  [
    'Anthropic',
    problem(400, { message: 'Your credit balance is too low to access the Anthropic API.' }),
    'falls back',
  ],
  ['Octokit', json(403, {}, wait), 'waits'],
  ['Octokit', json(403, {}, { 'x-ratelimit-remaining': '9', 'x-ratelimit-reset': '7' }), 'stops'],
  ['Octokit', answer(304), 'stops'],
  ['S3', s3(400, 'RequestTimeout'), 'retries'],
  ['DynamoDB', json(400, { __type: 'ThrottlingException' }), 'retries'],
  ['DynamoDB', json(400, { __type: 'ItemCollectionSizeLimitExceededException' }), 'stops'],
  ['Slack', json(200, { ok: false, error: 'ratelimited' }), 'retries'],
  [
    'Vercel AI',
    (response) => response.writeHead(200).write('{', () => response.destroy()),
    'retries',
  ],
])('what the answer says comes before its status (%s, case %#)', async (client, reply, outcome) => {
  expect(outcomeOf(await errorFrom(client, reply))).toBe(outcome);
});

test("GitHub's secondary limit with no hint waits a minute", async () => {
  const reply = json(403, { message: 'You have exceeded a secondary rate limit.' });
  expect(diagnose(await errorFrom('Octokit', reply))).toMatchObject({
    retryable: true,
    after: 60_000,
  });
});

test("the google classifier knows Gemini's errors", async () => {
  const verdicts = async (reply) => {
    const error = await errorFrom('Gemini', reply);
    return [google(error), google.idempotent(error)];
  };
  expect(await verdicts(OWN.Gemini['Rate limit'])).toEqual([{ after: 7000 }, { after: 7000 }]);
  expect(await verdicts(OWN.Gemini['No credit'])).toEqual([false, false]);
  expect(await verdicts(problem(400))).toEqual([false, false]);
  expect(await verdicts(problem(503))).toEqual(['unsafe', true]);
});
