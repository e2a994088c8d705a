import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { storeWithCli } from '../cli/support.js';
import { launchBrowser } from '../support/browser.js';
import { mysql } from '../support/engines.js';
import { startListeningDaemon } from '../support/http.js';
import { startProxy } from '../support/proxy.js';

let browser;
beforeAll(async () => void (browser = await launchBrowser()));
afterAll(() => browser?.close());

async function openPage(url, options = {}) {
  const page = await browser.newPage(options);
  onTestFinished(() => page.close());
  const [faults, requests] = [[], []];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (line) => line.type() === 'error' && faults.push(line.text()));
  page.on('request', (request) => requests.push(request.url()));
  await page.goto(url);
  return { page, faults, requests, textOf: (selector) => page.locator(selector).innerText() };
}

test('an empty store says so, with everything served from the package, also behind a token', async () => {
  const { db } = await storeWithCli([]);
  const { url } = await startListeningDaemon(db.address, [], { env: { SPOOLGC_TOKEN: 'open sesame' } });
  const { faults, requests, textOf } = await openPage(url, {
    httpCredentials: { username: '', password: 'open sesame' },
  });
  await expect.poll(() => textOf('#verdict')).toBe('The store is empty.');
  await expect.poll(() => textOf('#tiles')).toContain('Running');
  expect(await textOf('#holders')).toBe('There is no subscription or hold.');
  expect(requests.filter((requested) => !requested.startsWith(url))).toEqual([]);
  expect(faults).toEqual([]);
});

test('a busy store shows its holders, charts and suspended deliveries as text, and answers why', async () => {
  const name = '<img src=x onerror=alert(1)>';
  const { store, db } = await storeWithCli(['mail']);
  await store.subscribe(name, { topic: 't', retry: { attempts: 1 } });
  const [{ id }] = await store.publishMany('t', Array(30).fill({ body: 'secret body'.padEnd(1_000) }));
  await store.ack(await store.receive('mail', { max: 20 }));
  await store.nack(await store.receive(name), { error: '<script>alert(2)</script>' });
  for (let n = 1; n <= 5; n++) {
    await db.query('INSERT INTO spoolgc_history VALUES (?, 1, ?, ?, 0)', [
      Date.now() - n * 20_000,
      n * 1_000,
      100 - n * 20,
    ]);
  }
  const { url } = await startListeningDaemon(db.address);
  const { page, faults, textOf } = await openPage(url);

  await expect.poll(() => textOf('#verdict')).toContain(`${name} holds 30 kB and is 30 messages behind`);
  expect(await textOf('#holders')).toMatch(/onerror=alert\(1\)>\s+30 kB\s+20 kB\s+30\s[^]*mail\s+10 kB/);
  expect(await textOf('#suspended')).toContain('<script>alert(2)</script>');
  expect(await page.locator('.chart .series').count()).toBe(2);
  await expect.poll(() => textOf('#pipeline')).toMatch(/Totals\s+30\s/);
  await expect.poll(() => textOf('#runs')).toContain('rollup');

  await page.locator('#suspended button').click();
  await expect.poll(() => textOf('#answer')).toContain(`${id} is kept by ${name}.`);
  expect(await page.locator('body img, body script').count()).toBe(0);
  expect(await page.content()).not.toContain('secret body');
  expect(faults).toEqual([]);

  await db.query(
    'UPDATE spoolgc_refs SET available_at = available_at - 7200000, created_at = created_at - 7200000',
  );
  await expect.poll(() => textOf('#alarms')).toContain(`${name} has 30 messages (30 kB) to take`);
  expect(await textOf('#verdict')).toContain(
    'It alone keeps 20 messages (20 kB). Next: spoolgc list --holder',
  );
  expect(await textOf('#holders')).toContain(`${name} (stopped)`);

  await page.fill('#why-id', 'nonsense');
  await page.keyboard.press('Enter');
  await expect.poll(() => textOf('#answer')).toContain('"nonsense" is not a message id');
  await page.setViewportSize({ width: 360, height: 700 });
  await expect.poll(() => page.evaluate('document.documentElement.scrollWidth')).toBeLessThanOrEqual(360);
});

test('with the database down, old figures look old, and a new page shows none', async () => {
  const { store, db } = await storeWithCli(['a'], mysql);
  await store.publish('t', { body: 'hello' });
  const proxy = await startProxy(db.address);
  const { daemon, url } = await startListeningDaemon(proxy.address);
  const { page, textOf } = await openPage(url);
  await expect.poll(() => textOf('#verdict')).toContain('a holds 5 B');
  expect(await page.locator('#stale').isVisible()).toBe(false);

  await proxy.close();
  await expect
    .poll(() => textOf('#stale'))
    .toMatch(/^These figures are \d+ s old\. The server cannot be reached/);
  expect(await page.evaluate("getComputedStyle(document.querySelector('main')).filter")).toBe('grayscale(1)');
  await page.reload();
  await expect.poll(() => textOf('#stale')).toMatch(/^There are no figures\. The server cannot be reached/);
  expect(await page.locator('main').isVisible()).toBe(false);

  daemon.signal('SIGKILL');
  await expect.poll(() => textOf('#stale')).toContain('The daemon does not answer.');
});
