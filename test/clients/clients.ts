// One request through each popular client, with its own retries off.
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { DynamoDBClient, ListTablesCommand } from '@aws-sdk/client-dynamodb';
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { REST } from '@discordjs/rest';
import { GoogleGenAI } from '@google/genai';
import { request as octokit } from '@octokit/request';
import { LogLevel, WebClient } from '@slack/web-api';
import { generateText } from 'ai';
import axios from 'axios';
import got from 'got';
import ky from 'ky';
import nodeFetch from 'node-fetch';
import OpenAI from 'openai';
import superagent from 'superagent';
import { Agent, interceptors, request } from 'undici';

const apiKey = 'dummy';
const aws = (endpoint) => ({
  endpoint,
  region: 'us-east-1',
  credentials: { accessKeyId: 'dummy', secretAccessKey: 'dummy' },
  maxAttempts: 1,
});

async function throwIfBad(response) {
  if (!response.ok) throw Object.assign(new Error('Bad status'), { response });
}

export const clients = {
  fetch: (url, signal) => fetch(url, { signal }).then(throwIfBad),
  'node-fetch': (url, signal) => nodeFetch(url, { signal }).then(throwIfBad),
  undici: (url, signal) =>
    request(url, { signal, dispatcher: new Agent().compose(interceptors.responseError()) }),
  axios: (url, signal) => axios.get(url, { signal, proxy: false }),
  got: (url, signal) => got(url, { signal, retry: { limit: 0 } }),
  ky: (url, signal) => ky(url, { signal, retry: 0 }),
  superagent(url, signal) {
    const pending = superagent.get(url);
    signal.addEventListener('abort', () => void pending.abort());
    return pending;
  },
  S3: (url, abortSignal) =>
    new S3Client({ ...aws(url), forcePathStyle: true }).send(
      new GetObjectCommand({ Bucket: 'bucket', Key: 'key' }),
      { abortSignal },
    ),
  DynamoDB: (url, abortSignal) =>
    new DynamoDBClient(aws(url)).send(new ListTablesCommand({}), { abortSignal }),
  Octokit: (baseUrl, signal) => octokit('GET /user', { baseUrl, request: { signal } }),
  Slack: (url) =>
    new WebClient(apiKey, {
      slackApiUrl: `${url}/`,
      retryConfig: { retries: 0 },
      rejectRateLimitedCalls: true,
      logLevel: LogLevel.ERROR,
    }).auth.test(),
  Discord: (api, signal) =>
    new REST({ api, retries: 0, offset: 0, rejectOnRateLimit: () => true })
      .setToken(apiKey)
      .get('/gateway', { signal }),
  OpenAI: (baseURL, signal) =>
    new OpenAI({ baseURL, apiKey, maxRetries: 0 }).models.list({ signal }),
  Anthropic: (baseURL, signal) =>
    new Anthropic({ baseURL, apiKey, maxRetries: 0 }).models.list({}, { signal }),
  Gemini: (baseUrl, abortSignal) =>
    new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl } }).models.generateContent({
      model: 'model',
      contents: 'Hello',
      config: { abortSignal },
    }),
  'Vercel AI': (baseURL, abortSignal) =>
    generateText({
      model: createOpenAI({ baseURL, apiKey }).chat('model'),
      prompt: 'Hello',
      maxRetries: 0,
      abortSignal,
    }),
};
