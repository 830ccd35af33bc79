// npm run chart: redraws docs/chart.webp from the reports of `dasi simulate`.
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { BIN } from '../test/cli/bin.ts';
import { launchChromium } from '../test/cli/browser.ts';
import { tempFolder } from '../test/support/process.ts';

const [image = 'docs/chart.webp'] = process.argv.slice(2);

const ROWS = {
  'job-moving-limit': 'A job of 3,000 calls; the API allows 100 a second, then 25, then 100 again',
  overload: 'Steady traffic; the server stalls for 5 seconds',
};

const ONLY_THREE_STRATEGIES = `
  #traffic { padding: 12px 16px 4px; }
  #traffic h2 { margin-top: 0; font-size: 1rem; }
  #traffic .charts { grid-template-columns: repeat(3, 1fr); }
  .u-legend { display: none; }
  figure:not([data-strategy="no retry"], [data-strategy="full jitter"], [data-strategy="dasi"]) {
    display: none;
  }`;

const folder = tempFolder('chart');
const browser = await launchChromium();
try {
  const page = await browser.newPage({
    viewport: { width: 1000, height: 800 },
    deviceScaleFactor: 1,
  });
  const rows = [];
  for (const [scenario, title] of Object.entries(ROWS)) {
    const report = join(folder, `${scenario}.html`);
    execFileSync(process.execPath, [BIN, 'simulate', scenario, '--html', report], {
      stdio: 'inherit',
    });
    await page.goto(pathToFileURL(report).href);
    await page.addStyleTag({ content: ONLY_THREE_STRATEGIES });
    await page
      .locator('#traffic h2')
      .evaluate((heading, text) => heading.replaceChildren(text), title);
    await page.waitForFunction(() => {
      const plot = document.querySelector('.uplot');
      return plot?.clientWidth === plot?.parentElement?.clientWidth;
    });
    const row = await page.locator('#traffic').screenshot();
    rows.push(
      `<img style="display: block; width: 100%" src="data:image/png;base64,${row.toString('base64')}">`,
    );
  }
  // The report's own policy allows no images.
  await page.goto('about:blank');
  await page.setContent(`<main>${rows.join('')}</main>`);
  // The package carries it, and a PNG is five times as large.
  await page.locator('main').screenshot({ path: image, type: 'webp', quality: 75 });
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}
