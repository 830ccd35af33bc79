// npm run chart: redraws docs/overload.png from the report of `dasi simulate overload`.
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { BIN } from '../test/cli/bin.ts';
import { launchChromium } from '../test/cli/browser.ts';
import { tempFolder } from '../test/support/process.ts';

const [image = 'docs/overload.png'] = process.argv.slice(2);

const ONLY_THREE_STRATEGIES = `
  #traffic { padding: 12px 16px 4px; }
  #traffic .charts { grid-template-columns: repeat(3, 1fr); }
  h2, .u-legend { display: none; }
  figure:not([data-strategy="no retry"], [data-strategy="full jitter"], [data-strategy="dasi"]) {
    display: none;
  }`;

const folder = tempFolder('chart');
const report = join(folder, 'overload.html');
execFileSync(process.execPath, [BIN, 'simulate', 'overload', '--html', report], {
  stdio: 'inherit',
});

const browser = await launchChromium();
try {
  const viewport = { width: 1000, height: 800 };
  const page = await browser.newPage({ viewport, deviceScaleFactor: 1.5 });
  await page.goto(pathToFileURL(report).href);
  await page.addStyleTag({ content: ONLY_THREE_STRATEGIES });
  await page.waitForFunction(() => {
    const plot = document.querySelector('.uplot');
    return plot?.clientWidth === plot?.parentElement?.clientWidth;
  });
  await page.locator('#traffic').screenshot({ path: image });
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}
