import { afterAll, expect, onTestFinished } from 'vitest';
import { launchBrowser } from '../support/browser.js';

export const LAPTOP = { viewport: { width: 1366, height: 768 } };
export const PHONE = { viewport: { width: 360, height: 700 }, colorScheme: 'dark' };
export const OPERATOR = 'operator-0123456789abcdef';
export const CONSUMER = 'consumer-0123456789abcdef';

let launched;
afterAll(async () => (await launched)?.close());

const quiet = { debug() {}, info() {}, warn() {}, error() {} };

/** A daemon in this process, with a token for an operator and one for a consumer. */
export async function serveDashboard(store, { token = undefined, hasApi = true, ...options } = {}) {
  const collector = await store.startCollector({ schedule: '* * * * * *', logger: quiet, ...options });
  onTestFinished(() => collector.stop());
  const apiTokens = [
    { token: OPERATOR, rights: ['operate'] },
    { token: CONSUMER, rights: ['consume'] },
  ];
  return { collector, url: await collector.listen(0, { token, ...(hasApi && { apiTokens }) }) };
}

/** The test fails if the page throws, breaks its security policy or asks another host for anything. */
export async function openPage(url, options = LAPTOP) {
  const page = await (await (launched ??= launchBrowser())).newPage(options);
  const [faults, requests] = [[], []];
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
    expect(requests.filter((request) => new URL(request.url()).origin !== new URL(url).origin)).toEqual([]);
  });
  page.setDefaultTimeout(20_000);
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (line) => {
    // A refusal is an answer, which the page shows.
    if (line.type() === 'error' && !line.text().startsWith('Failed to load')) faults.push(line.text());
  });
  page.on('request', (request) => requests.push(request));
  await page.goto(url);

  const textOf = async (selector) => (await page.locator(selector).allInnerTexts()).join('\n');
  return {
    page,
    requests,
    textOf,
    sees: (selector, text) => expect.poll(() => textOf(selector), { interval: 100 }).toMatch(text),
    press: (name, within = 'body') =>
      page.locator(within).getByRole('button', { name, exact: true }).first().click(),
    follow: (name, within = 'body') =>
      page.locator(within).getByRole('link', { name, exact: true }).first().click(),
    width: () => page.evaluate('document.documentElement.scrollWidth'),
  };
}
