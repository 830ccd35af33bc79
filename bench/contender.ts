// Runs one contender once, and sends its figures to run.ts.
import type { Suite } from './harness.ts';

const [file = '', title, name = '', context = 'null'] = process.argv.slice(2);
const suite: Suite<unknown> = (await import(file)).default;
const contender = suite.comparisons?.find((each) => each.title === title)?.contenders[name];
if (!contender) throw new Error(`No contender ${name} in "${title}"`);
// Exiting outright spares each contender the clean-up of its timers and connections.
process.send?.(await contender(JSON.parse(context)), () => process.exit(0));
