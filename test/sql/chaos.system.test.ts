import { seededRandom } from 'dasi/testing';
import { describe, expect, test } from 'vitest';
import { waitFor } from '../support/process.ts';
import { audit, openBank, QUICK_DEADLOCKS, startTransfers, WORKERS } from './bank.ts';
import { ENGINES, POSTGRES, useDatabase } from './engines.ts';

const TRANSFERS = 5000;

describe.each(ENGINES)('$name', (engine) => {
  const lab = useDatabase(engine);

  test('5,000 transfers survive cut links and two crashes, with default options', async () => {
    await openBank(lab.admin);
    const random = seededRandom(1);
    const cuts = { anywhere: 0, atCommit: 0 };
    lab.proxy.tamper = (chunk, _, link) => {
      const isCommit = chunk.includes('COMMIT');
      if (random() >= (isCommit ? 0.01 : 0.002)) return link.forward(chunk);
      if (random() < 0.5) link.forward(chunk);
      cuts[isCommit ? 'atCommit' : 'anywhere']++;
      link.cut();
    };
    const pool = lab.pool(WORKERS, engine === POSTGRES ? QUICK_DEADLOCKS : {});
    const db = engine.wrapPool(pool);

    const run = startTransfers(db, TRANSFERS);
    for (const milestone of [1500, 3500]) {
      await waitFor('progress', () => run.started >= milestone, 200_000);
      await lab.server.kill();
      await lab.server.start();
    }
    await run.finished;

    expect(engine.borrowed(pool)).toBe(0);
    const outcome = await audit(lab.sql, run.reports);
    console.log(engine.name, { ...outcome, retries: db.stats().retries, cuts });
    expect(cuts.atCommit).toBeGreaterThan(20);
    expect(outcome.done).toBeGreaterThan(TRANSFERS * 0.9);
    // PostgreSQL can be asked about every cut, which leaves only commits under way at a crash.
    if (engine === POSTGRES) expect(outcome.unknown).toBeLessThan(cuts.atCommit / 2);
  });
});
