import { expect, test } from 'vitest';
import { runExample } from '../support/example.ts';

test('the RxJS example resumes its source, and closes it on unsubscribe', async () => {
  const lost = ['closed', 'Error: connection lost'];
  expect((await runExample('rxjs', {})).trim().split('\n')).toEqual([
    '1',
    '2',
    ...lost,
    '3',
    '4',
    ...lost,
    '5',
    'closed',
  ]);
});
