// Runs a batch of one ORM's transactions for each message, and answers with their times.
import { withScope } from 'dasi';
import { wrapTransaction } from 'dasi/postgres';
import { ORMS, type Orm } from '../../test/sql/orms.ts';

const [url = '', statement = '', mode] = process.argv.slice(2);
const opened = new Map<string, { orm: Orm; run: Orm['run'] }>();

// From its first scope on, a process pays for AsyncLocalStorage in every promise.
if (mode === 'scoped') await withScope({}, () => {});

process.on('disconnect', () => process.exit());
process.on('message', async ([name, count]: [keyof typeof ORMS, number]) => {
  if (!opened.has(name)) {
    const orm = await ORMS[name](url);
    opened.set(name, { orm, run: mode === 'wrapped' ? wrapTransaction(orm.run) : orm.run });
  }
  const { orm, run } = opened.get(name) as { orm: Orm; run: Orm['run'] };
  const work = async (tx: unknown): Promise<void> => void (await orm.send(tx, statement));
  const times = [];
  while (times.length < count) {
    const began = performance.now();
    await run(work);
    times.push(performance.now() - began);
  }
  process.send?.(times);
});
process.send?.('ready');
