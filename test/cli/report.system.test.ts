import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { launchChromium } from './browser.ts';
import { workspace } from './workspace.ts';

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

/** Opens a scenario's report offline. The test fails on any error, dialog or further request. */
async function open(name: string, options: BrowserContextOptions = {}, scenario?: object) {
  const { dasi, path } = workspace();
  if (scenario) writeFileSync(path(name), JSON.stringify(scenario));
  const { stdout } = await dasi('simulate', name, '--html', 'report.html');
  const url = pathToFileURL(path('report.html')).href;
  const page = await browser.newPage({ offline: true, ...options });
  const surprises: unknown[] = [];
  page.on('pageerror', (error) => surprises.push(error));
  page.on('console', (message) => message.type() === 'error' && surprises.push(message.text()));
  page.on('dialog', (dialog) => surprises.push(dialog.message()) && dialog.dismiss());
  page.on('request', (request) => request.url() === url || surprises.push(request.url()));
  onTestFinished(async () => {
    await page.close();
    expect(surprises).toEqual([]);
  });
  await page.goto(url);
  return { page, stdout };
}

/** For each column of a strategy's traffic chart, how many pixels have the colour of this name. */
function columns(page: Page, strategy: string, colour: string) {
  return page.locator(`#traffic [data-strategy="${strategy}"] canvas`).evaluate((canvas, name) => {
    const hex = getComputedStyle(document.body).getPropertyValue(`--${name}`);
    const rgb = [1, 3, 5].map((at) => Number.parseInt(hex.slice(at, at + 2), 16));
    const { data, width } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    const counts = new Array(width).fill(0);
    for (let at = 0; at < data.length; at += 4) {
      if (rgb.every((value, part) => data[at + part] === value)) counts[(at / 4) % width]++;
    }
    return counts;
  }, colour);
}

const sum = (counts: number[]) => counts.reduce((a, b) => a + b, 0);

test("the page has the terminal's table, and charts of traffic and waits", async () => {
  const { page, stdout } = await open('herd');
  const rows = await page.locator('.scroll tr').allInnerTexts();
  expect(rows).toEqual(
    stdout.split('\n\n')[1].replace(/^. /gm, '').replace(/ {2,}/g, '\t').split('\n'),
  );
  expect(await page.locator('tr.dasi th').allInnerTexts()).toEqual(['dasi']);
  expect(await page.locator('dt').allInnerTexts()).toEqual([
    'Shaded',
    ...rows[0].split('\t').slice(1),
  ]);
  expect(await page.locator('#traffic canvas').count()).toBe(7);
  expect(await page.locator('#waits canvas').count()).toBe(6);
  expect(await page.content()).toContain('Leon Sorokin');

  const curve = page.locator('#waits [data-strategy="equal jitter"]');
  await curve.locator('.u-over').hover();
  await expect.poll(() => curve.locator('.u-value').allInnerTexts()).toEqual(['4', '8s', '4s']);
});

test("the herd's spikes stand out, and jitter has none after the first", async () => {
  const { page } = await open('herd');
  const spikes = async (strategy: string) => {
    const isTall = (await columns(page, strategy, 'requests')).map((height) => height > 50);
    return isTall.filter((tall, at) => tall && !isTall.slice(at - 4, at).includes(true)).length;
  };
  expect(await spikes('exponential')).toBeGreaterThanOrEqual(4);
  expect(await spikes('full jitter')).toBe(1);
});

test('the overload that never ends fills its chart, and dasi recovers', async () => {
  const { page } = await open('overload');
  const lateArea = async (strategy: string, colour: string) => {
    const counts = await columns(page, strategy, colour);
    return sum(counts.slice(counts.length * 0.75));
  };
  expect(await lateArea('full jitter', 'requests-fill')).toBeGreaterThan(3000);
  expect(await lateArea('full jitter', 'successes-fill')).toBe(0);
  expect(await lateArea('dasi', 'requests-fill')).toBeLessThan(300);
  expect(await lateArea('dasi', 'successes-fill')).toBeGreaterThan(300);
});

test("a job's opening burst does not flatten its successes", async () => {
  const { page } = await open('batch');
  expect(await page.locator('#traffic .note').innerText()).toMatch(/which stops at [\d,]+\.$/);
  expect(sum(await columns(page, 'dasi', 'successes-fill'))).toBeGreaterThan(500);
});

test('page and charts follow the colour scheme', async () => {
  const { page } = await open('contention', { colorScheme: 'light' });
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const painted = async () => sum(await columns(page, 'fixed delay', 'requests-fill'));
  expect(await background()).toBe('rgb(255, 255, 255)');
  expect(await painted()).toBeGreaterThan(100);
  await page.emulateMedia({ colorScheme: 'dark' });
  expect(await background()).toBe('rgb(15, 19, 25)');
  await expect.poll(painted, { timeout: 60_000 }).toBeGreaterThan(100);
});

test('it fits a phone, also after turning it', async () => {
  const { page } = await open('herd', { viewport: { width: 740, height: 360 } });
  await page.setViewportSize({ width: 360, height: 740 });
  const widths = () =>
    page.evaluate(() =>
      ['html', '.scroll', '.uplot'].map((selector) => document.querySelector(selector).scrollWidth),
    );
  await expect.poll(widths, { timeout: 60_000 }).toEqual([360, 328, 328]);
});

test("a user's names stay text", async () => {
  const name = '<img src=x onerror=alert(1)>&amp;.json';
  const description = `</title></script><script>alert(2)</script><!-- "$&" '다시'`;
  const scenario = { description, arrivals: { count: 5 }, dependency: {} };
  const { page } = await open(name, {}, scenario);
  expect(await page.locator('h1').innerText()).toBe(name);
  expect(await page.title()).toContain(name);
  expect(await page.locator('h1 + p').innerText()).toContain(description);
});

test('a run that is cut off says so', async () => {
  const dependency = { queue: { rate: 1, stalls: [{ from: 0 }] } };
  const { page } = await open('s.json', {}, { arrivals: { count: 3 }, dependency });
  expect(await page.locator('.warning').first().innerText()).toContain('was cut off after 20m');
});

test('a scenario of one instant still draws', async () => {
  const scenario = { arrivals: { count: 1 }, dependency: {} };
  const { page } = await open('s.json', {}, scenario);
  expect(await page.locator('#traffic canvas').count()).toBe(7);
});

test("the README's chart can be redrawn", () => {
  const image = workspace().path('chart.webp');
  execFileSync(process.execPath, ['--import', 'tsx', 'scripts/chart.ts', image], { stdio: 'pipe' });
  // An extended WebP header holds the width, less one, in these three bytes.
  const width = (file: string) => readFileSync(file).readUIntLE(24, 3) + 1;
  expect(width(image)).toBe(width('docs/chart.webp'));
});
