import { type Browser, chromium } from 'playwright-core';
import { requireProgram } from '../support/install.ts';

/** The machine's own Chromium. Playwright turns its background networking off. */
export function launchChromium(): Promise<Browser> {
  return chromium.launch({ executablePath: requireProgram('chromium') });
}
