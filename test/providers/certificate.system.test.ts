import { execFileSync } from 'node:child_process';
import { createServer } from 'node:https';
import { DynamoDBClient, ListTablesCommand } from '@aws-sdk/client-dynamodb';
import { aws, google } from 'dasi/providers';
import { request } from 'gaxios';
import { expect, onTestFinished, test } from 'vitest';
import { requireProgram } from '../support/install.ts';
import { listen } from '../support/process.ts';
import { awsSettings, PERMANENT, verdicts } from './support.ts';

test('a certificate that nobody vouches for is not retried', async () => {
  const args = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout -'.split(' ');
  const pem = execFileSync(requireProgram('openssl'), args, { stdio: 'pipe' });
  const server = createServer({ key: pem, cert: pem });
  onTestFinished(() => void server.close());
  const url = `https://127.0.0.1:${await listen(server)}`;

  const dynamo = new DynamoDBClient(awsSettings(url));
  expect(await verdicts(aws, dynamo.send(new ListTablesCommand()))).toEqual(PERMANENT);
  expect(await verdicts(google, request({ url, method: 'POST' }))).toEqual(PERMANENT);
});
