import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { parseScenario, type Scenario, type ScenarioName, scenarios } from '../../simulate.ts';
import { ExitError, problemOf, STATUS } from '../exit.ts';

const LARGEST_FILE = 1_000_000;

/** The built-in scenario of this name, or else the one in this file. */
export async function loadScenario(source: string): Promise<Scenario> {
  if (Object.hasOwn(scenarios, source)) return scenarios[source as ScenarioName];
  try {
    return parseScenario(parseJson(await readText(source)));
  } catch (error) {
    const problem =
      (error as NodeJS.ErrnoException).code === 'ENOENT'
        ? `no such file or scenario; the scenarios are ${Object.keys(scenarios).join(', ')}`
        : problemOf(error);
    throw new ExitError(STATUS.usage, `${source}: ${problem}`);
  }
}

async function readText(path: string): Promise<string> {
  const bytes = await buffer(createReadStream(path, { end: LARGEST_FILE }));
  if (bytes.length > LARGEST_FILE) throw new Error('a scenario file may be at most 1 MB');
  try {
    // The decoder drops a byte order mark.
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new Error('the file is not UTF-8; save it in that encoding');
  }
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    const problem = problemOf(error).replace(
      /(?:in JSON )?at position (\d+).*/,
      (_, position) => `on line ${text.slice(0, position).split(/\r\n?|\n/).length}`,
    );
    throw new Error(`not JSON: ${problem}`);
  }
}
