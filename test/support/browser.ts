import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';

/** The system's Chromium, headless. */
export function launchBrowser() {
  const executablePath =
    process.env.SPOOLGC_TEST_CHROMIUM ?? execFileSync('sh', ['-c', 'command -v chromium']).toString().trim();
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic', '--disable-sync'] });
}
