import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { words } from '../../dashboard/commands.js';
import { counted, size } from '../../dashboard/format.js';
import { DASHBOARD_FILES } from '../../src/http/dashboard/files.js';
import { openStore } from '../../src/index.js';
import { fileWith, storeWithCli, succeeded } from '../cli/support.js';
import { runCli, startCli } from '../support/cli.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { startListeningDaemon } from '../support/http.js';
import { startProxy } from '../support/proxy.js';
import { tempDir } from '../support/temp-dir.js';
import { waitFor } from '../support/wait.js';
import { CONSUMER, openPage, OPERATOR, PHONE, serveDashboard } from './dashboard-support.js';

const PREFIX = 'acme.production.eu-west-1.order-service.consumer.';
const [BILLING, SHIPPING, MAILER] = ['billing', 'shipping', 'mailer'].map((name) => PREFIX + name);
const CAUSE = `${'The shipment could not be made. '.repeat(6)}connect ECONNREFUSED`;
const HOSTILE = `<img src=x onerror=alert(1)> it's $HOME #?&/`;
const NIGHTLY = { schedules: { purge: '30 2 1 1 *' } };

/** The arguments that a shell makes of a command line, without the program's name. */
const argumentsOf = (line) =>
  execFileSync('sh', ['-c', `printf '%s\\n' ${line}`], { encoding: 'utf8' })
    .split('\n')
    .slice(1, -1);

/** Billing is behind, shipping and the mailer fail, and 20 retentions are larger than any of them. */
async function shop() {
  const { store, db } = await freshStore(sqlite);
  await store.topic('orders', { tracking: { for: '7d', properties: ['orderId'] } });
  for (const name of [BILLING, SHIPPING, MAILER])
    await store.subscribe(name, { topic: 'orders', retry: { attempts: 1 } });
  for (let n = 0; n < 277; n++) await store.subscribe(`${PREFIX}tenant-${n}`, { topic: 'idle' });
  for (let n = 0; n < 20; n++) {
    await store.topic(`log-${n}`, { retention: { age: '1d' } });
    await store.publish(`log-${n}`, { body: Buffer.alloc(50_000) });
  }
  const orders = Array.from({ length: 30 }, (_, orderId) => ({
    body: 'x'.repeat(1_000),
    properties: { orderId },
  }));
  const ids = (await store.publishMany('orders', orders)).map(({ id }) => id);
  const traceback = `Traceback (most recent call last):\n  File "mail.py", line 3\nOSError: mailbox full`;
  await store.nack(await store.receive(SHIPPING, { max: 12 }), { error: CAUSE });
  await store.nack(await store.receive(MAILER), { error: traceback });
  for (const name of [SHIPPING, MAILER]) await store.ack(await store.receive(name, { max: 30 }));
  await db.query(
    `UPDATE spoolgc_refs SET available_at = available_at - 7200000, created_at = created_at - 7200000
     WHERE holder_id = (SELECT id FROM spoolgc_holders WHERE name = ?)`,
    [BILLING],
  );
  for (let hours = 1; hours < 24; hours++)
    await db.query('INSERT INTO spoolgc_history VALUES (?, 1, 999999, 0, 0)', [
      Date.now() - hours * 3_600_000,
    ]);
  return { store, db, ids, ...(await serveDashboard(store, NIGHTLY)) };
}

test('the list of files has all that the page has, and figures and commands are written properly', () => {
  const own = readdirSync('dashboard', { recursive: true }).filter((name) => name.includes('.'));
  const served = DASHBOARD_FILES.map(([path]) => path.slice(1) || 'index.html');
  expect(served.filter((name) => !name.startsWith('lib/')).sort()).toEqual(own.sort());
  expect([0, 999, 999_499, 999_999].map(size)).toEqual(['0 B', '999 B', '999 kB', '1 MB']);
  expect([counted(1, 'message'), counted(1_000, 'message')]).toEqual(['1 message', '1,000 messages']);
  expect(argumentsOf(`spoolgc ${words(['drop', HOSTILE], { all: true, none: '', holder: '-x y' })}`)).toEqual(
    ['drop', HOSTILE, '--all', '--holder=-x y'],
  );
});

test.each(engines)(
  '$name: the views get their data without a body, and bad input is named',
  async (engine) => {
    const { store } = await freshStore(engine);
    await store.topic('t', { retention: { age: '1h' }, tracking: { for: '1d', properties: ['n'] } });
    await store.subscribe('a', { topic: 't', retry: { attempts: 1 } });
    const { id } = await store.publish('t', { body: 'secret body', properties: { n: 1 } });
    await store.nack(await store.receive('a'), { error: 'broken' });
    const { url } = await serveDashboard(store);
    async function read(path) {
      const response = await fetch(`${url}api/${path}`);
      const text = await response.text();
      expect(text).not.toMatch(/secret body|c2VjcmV0|"Buffer"/);
      return { status: response.status, ...JSON.parse(text) };
    }

    const expected = {
      status: {
        suspended: { deliveries: 1, subscriptions: [{ name: 'a', oldest: { id, error: 'broken' } }] },
      },
      'holders?search=RETENTION+t': { found: 1, total: 2 },
      'holder?name=a': {
        subscription: { retry: { attempts: 1 } },
        sharing: expect.stringContaining('alone keeps 1'),
      },
      'holder?name=retention:t': { retention: { age: 3_600_000 } },
      'messages?filter={"n":1}&topic=': { messages: [{ id, excerpt: '{"n":1}' }] },
      [`message?id=${id}`]: { properties: { n: 1 }, parts: [{ name: 'body', size: 11 }] },
      'trace?filter={"n":1}': { messages: [{ id }] },
      'refcounts?count=2': { rows: [{ id }] },
      'suspended?subscription=a': { oldest: [{ id }] },
      'holder?name=nobody': { status: 404, error: 'There is no holder named "nobody".' },
      'holders?sort=colour': { status: 400, error: expect.stringContaining('colour') },
      'messages?scanLimit=1000000000': { status: 400, error: expect.stringContaining('scanLimit') },
      'messages?filter={n}': { status: 400, error: expect.stringContaining('not JSON') },
      refcounts: { status: 400, hint: 'Give a stage or a count.' },
    };
    // All at once, which is more than the daemon runs at a time.
    const answers = await Promise.all(Object.keys(expected).map(async (path) => [path, await read(path)]));
    expect(Object.fromEntries(answers)).toMatchObject(expected);
  },
);

describe('the views', () => {
  test('on a laptop the overview leads from the verdict to a holder and a message, and Back returns', async () => {
    const { db, ids, url } = await shop();
    const { page, sees, textOf, follow } = await openPage(url);
    await sees('#verdict', `${BILLING} holds 30 kB and is 30 messages behind`);
    await sees('#verdict', 'It alone keeps 18 messages (18 kB).');
    expect(await textOf('#next code')).toBe(`spoolgc list --holder ${BILLING} --store ${db.address}`);
    const rows = page.locator('#holders tbody tr');
    expect(await rows.first().innerText()).toMatch(/consumer\.billing\s+stopped\s+30 kB\s+18 kB\s+30\s/);
    expect((await rows.nth(3).boundingBox()).y).toBeLessThan(600);
    await sees(
      '#suspended',
      new RegExp(`shipping\\s+12[^]*ECONNREFUSED\\s+${ids[0]}[^]*mailer\\s+1\\s[^]*mailbox full`),
    );
    await sees('figcaption', /\d{4}-\d\d-\d\d [\d:]+ UTC to \d{4}-\d\d-\d\d [\d:]+ UTC/);
    expect(await page.locator('.chart canvas').count()).toBe(2);

    await follow('All 300 holders');
    await sees('#holders', 'Page 1 of 6');
    await follow('Holder', 'thead');
    await sees('#holders tbody', /^acme\S+billing[^]*mailer[^]*tenant-9\s[^]*tenant-10\s/);
    await follow('Next page');
    await sees('#holders tbody', /^acme\S+tenant-47\s/);
    await page.getByLabel('Words of a name').pressSequentially('eu ship');
    await sees('#found', '1 of 300 holders');
    await follow(SHIPPING);
    await sees('#settings', /Topic\s+orders[^]*1 attempt, waiting from/);
    await sees('#suspended', 'These are the oldest 10 of 12 deliveries.');
    await follow(ids[11], '#messages');
    await sees('#why', `${ids[11]} is kept by ${BILLING}, ${SHIPPING}.`);
    await sees('#steps', /The daemon's scheduled purge, next at \d{4}-01-01T02:30:00/);
    await sees('#properties', '"orderId": 11');
    await sees('#story', /mailer: acknowledged[^]*suspended/);
    await sees('.as-of', /^As of \d{4}-\d\d-\d\d [\d:]+ UTC\.$/);

    await page.goBack();
    await sees('h1', SHIPPING);
    await page.goBack();
    await page.reload();
    await sees('#found', '1 of 300 holders');
    expect(await page.getByLabel('Words of a name').inputValue()).toBe('eu ship');
  });

  test('on a phone every view fits, and names and errors are whole', async () => {
    const { store, ids, url } = await shop();
    await store.archive.create('audit', { topic: 'other', to: tempDir(), keep: '30d' });
    const { page, sees, follow, width } = await openPage(url, PHONE);
    await sees('#suspended', CAUSE);
    const cells = await page.locator('#holders tbody tr:first-child td:visible').all();
    expect(cells).toHaveLength(5);
    for (const cell of cells)
      expect(await cell.evaluate((td) => td.scrollWidth <= td.clientWidth)).toBe(true);
    expect(await width()).toBe(360);

    for (const [address, selector, text] of [
      ['holders?search=shipping', '#holders', SHIPPING],
      [`holder?name=${SHIPPING}`, '#suspended', CAUSE],
      ['suspended', '#suspended', 'OSError: mailbox full'],
      [`message?id=${ids[0]}`, '#parts', `spoolgc get ${ids[0]} --store`],
      ['message?id=nonsense', '.failure', '"nonsense" is not a message id'],
      ['trace?filter={"orderId":7}', 'main', ids[7]],
      ['archives', 'main', /audit[^]*Kept for\s+30d/],
      ['nowhere', 'h1', 'There is no such view.'],
      ['counts?count=3', '#counts tbody', ids[0]],
      ['messages?topic=orders', '#messages', ids[24]],
    ]) {
      await page.goto(`${url}#/${address}`);
      await sees(selector, text);
      expect(await width(), address).toBe(360);
    }
    await follow('Next page');
    await sees('#messages tbody', new RegExp(`^${ids[25]}`));
    await page.getByLabel('Filter on properties').fill('{"orderId": "7"}');
    await page.keyboard.press('Enter');
    await follow('{"orderId":7}');
    await sees('#messages tbody', new RegExp(`^${ids[7]}`));
  });

  test('a refresh keeps the focus on a row that moves, what is typed, and a selection', async () => {
    const { store } = await storeWithCli([]);
    for (const name of ['a', 'b', 'c']) await store.subscribe(name, { topic: name });
    await store.publish('a', { body: 'x' });
    const { page, sees } = await openPage((await serveDashboard(store)).url);
    await sees('#tiles', /Stored\s+1 B\s+1 message\s/);
    await page.fill('#find', 'half typed');
    await page.getByRole('link', { name: 'c', exact: true }).focus();
    await store.publish('c', { body: 'xxx' });
    await sees('#holders tbody', /^c\s/);
    expect(await page.evaluate('document.activeElement.textContent')).toBe('c');
    expect(await page.inputValue('#find')).toBe('half typed');

    const selection = () => page.evaluate('String(getSelection())');
    await page.locator('#verdict').selectText();
    const selected = await selection();
    await store.publish('b', { body: 'xxxxx' });
    await page.waitForResponse(async (response) => (await response.json()).report?.blame.holder === 'b');
    await sees('#freshness', 'Held for your selection');
    expect([selected, await selection()]).toEqual([expect.stringMatching(/^c holds 3 B/), selected]);
    await page.evaluate('getSelection().empty()');
    await sees('#verdict', 'b holds 5 B');
  });
});

describe('the actions', () => {
  test("without a token an action gives a command that works, and users' text stays text", async () => {
    const { store } = await storeWithCli([]);
    await store.subscribe(HOSTILE, { topic: 't', retry: { attempts: 1 } });
    const properties = { [HOSTILE]: HOSTILE };
    const { id } = await store.publish('t', {
      body: 'secret body',
      properties,
      parts: [{ name: HOSTILE, data: 'x' }],
    });
    await store.nack(await store.receive(HOSTILE), { error: '<script>alert(2)</script>' });
    const { url } = await serveDashboard(store, { hasApi: false });
    const { page, sees, textOf, follow, press } = await openPage(url);
    await follow('Open this holder');
    await sees('h1', HOSTILE);
    await follow(id);
    await sees('#steps', '<script>alert(2)</script>');
    await sees('#parts', HOSTILE);
    expect(await page.locator('body img, body script').count()).toBe(0);
    expect(await page.content()).not.toContain('secret body');

    await press('Discard…');
    await page.getByLabel("Operator's token").fill(OPERATOR);
    await page.keyboard.press('Enter');
    await sees('dialog .failure', 'This daemon has no API token');
    expect(succeeded(await runCli(argumentsOf(await textOf('dialog code')))).stdout).toBe(
      'Discarded 1 delivery.\n',
    );
    await page.keyboard.press('Escape');
    await sees('#why', `${id} is not stored`);
  });

  test('on a standby and a phone, each shows its figures, changes nothing until it is confirmed, and says what it did', async () => {
    const { store, db } = await storeWithCli([]);
    await store.subscribe(HOSTILE, { topic: 't', retry: { attempts: 1 } });
    const markup = { name: 'page.html', contentType: 'text/html', data: '<b>x</b>' };
    const published = await store.publishMany('t', [
      { body: 'ab', parts: [markup] },
      ...Array(4).fill({ body: 'x'.repeat(10) }),
    ]);
    const ids = published.map(({ id }) => id);
    await store.nack(await store.receive(HOSTILE, { max: 3 }), { error: 'broken' });
    await serveDashboard(store, { engineId: 'first', ...NIGHTLY });
    await expect.poll(async () => (await store.report()).collector.lastPassAt).toBeDefined();
    const { url } = await serveDashboard(await db.open(), { token: 'open sesame', ...NIGHTLY });
    const { page, requests, sees, press, follow, width } = await openPage(url, {
      ...PHONE,
      httpCredentials: { username: '', password: 'open sesame' },
    });
    await sees('#store', 'this daemon stands by · owner first');
    await sees('#tiles', 'Running');

    await press('Enter token…');
    for (const [token, refusal] of [
      ['open sesame', 'does not know this token'],
      [CONSUMER, 'This token may consume, but not operate.'],
      ['x'.repeat(20), 'does not know this token'],
      [OPERATOR],
    ]) {
      await page.getByLabel("Operator's token").fill(token);
      await page.keyboard.press('Enter');
      await (refusal ? sees('dialog .failure', refusal) : sees('header', 'Forget token'));
    }

    const state = async () => {
      const { holders, messages } = await store.report();
      return [holders[0].messages, holders[0].suspended, holders[0].paused, messages.stored];
    };
    async function confirm(figures, result, after) {
      const before = await state();
      await sees('#outcome', figures);
      expect(await width()).toBe(360);
      expect(before).not.toEqual(after);
      await page.locator('#confirm').press('Enter');
      await sees('#outcome', result);
      expect(await state()).toEqual(after);
      await page.keyboard.press('Escape');
    }

    await follow(ids[0]);
    const [download] = await Promise.all([page.waitForEvent('download'), press('Download page.html')]);
    expect([download.suggestedFilename(), readFileSync(await download.path(), 'utf8')]).toEqual([
      'page.html',
      '<b>x</b>',
    ]);
    await press('Discard…');
    await confirm('Would discard 1 delivery (10 B).', 'Discarded 1 delivery.', [4, 2, false, 5]);

    await page.fill('#find', ids[4]);
    await press('Find');
    await sees('#why', ids[4]);
    await press('Cancel for all…');
    await confirm('Would withdraw it from 1 subscription.', 'Cancelled it for 1 subscription.', [
      3,
      2,
      false,
      5,
    ]);

    await page.goto(`${url}#/holder?${new URLSearchParams({ name: HOSTILE })}`);
    await press('Resume all…');
    await confirm('Would resume 2 deliveries (20 B).', 'Resumed 2 deliveries.', [3, 0, false, 5]);
    await press('Pause…');
    await confirm('It has 3 messages (30 B).', 'It is now paused.', [3, 0, true, 5]);
    await press('Resume…', '.next');
    await confirm('It will deliver them again.', 'It is now delivering.', [3, 0, false, 5]);

    await press('Replay…');
    await page.getByLabel('Published since').fill('1h');
    await page.keyboard.press('Enter');
    await confirm(/Would replay 1 message \(10 B\)[^]*cancelled: 1/, 'Replayed 1 message (10 B).', [
      4,
      0,
      false,
      5,
    ]);

    await press('Drop…');
    await press('Show the figures');
    await sees('#outcome', 'Would drop 4 messages');
    await page.getByLabel('Older than').fill('soon');
    await expect.poll(() => page.locator('#confirm').count()).toBe(0);
    await press('Show the figures');
    await sees('dialog .failure', 'soon');
    await page.getByLabel('Older than').fill('');
    await press('Show the figures');
    await confirm('Of those, 4 messages (40 B) would become free.', 'Dropped 4 messages (40 B).', [
      0,
      0,
      false,
      5,
    ]);

    await follow('Overview');
    await press('Purge…');
    await confirm('Would delete 5 messages (50 B).', 'Deleted 5 messages (50 B).', [0, 0, false, 0]);
    await sees('#verdict', 'The store is empty.');

    const bearers = requests.filter((request) => JSON.stringify(request.headers()).includes(OPERATOR));
    expect(
      new Set(
        bearers.map(
          (request) => `${request.url().slice(0, url.length + 3)} ${request.headers().authorization}`,
        ),
      ),
    ).toEqual(new Set([`${url}v1/ Bearer ${OPERATOR}`]));
    expect(requests.filter((request) => (request.url() + request.postData()).includes(OPERATOR))).toEqual([]);
    await press('Forget token');
    expect(await page.evaluate('sessionStorage.length + localStorage.length')).toBe(0);
  });
});

test('many stores are listed with the worst first, and each has its own views, token and actions', async () => {
  const [calm, busy] = [await storeWithCli([]), await storeWithCli([])];
  await busy.store.subscribe('a', { topic: 't', retry: { attempts: 1 } });
  await busy.store.publish('t', { body: 'hello' });
  await busy.store.nack(await busy.store.receive('a'), { error: 'broken' });
  const stores = {
    calm: calm.db.address,
    busy: { address: busy.db.address, 'api-token': `${OPERATOR} operate` },
    lost: `${tempDir()}/missing.db`,
  };
  const daemon = startCli([
    'daemon',
    '--config',
    fileWith(JSON.stringify({ listen: 0, stores }), 'spoolgc.json'),
  ]);
  const url = await waitFor(() => /"url":"([^"]+)"/.exec(daemon.stderr)?.[1]);
  const { page, sees, textOf, follow, press, width } = await openPage(url, PHONE);
  await sees('#stores', /lost\s*down[^]*busy\s*alarm[^]*1 delivery is suspended[^]*calm\s*ok/);
  expect([await textOf('#verdict'), await width()]).toEqual(['2 of 3 stores need attention.', 360]);

  await follow('busy');
  await follow('Suspended', 'header');
  await press('Resume all…');
  expect(await textOf('dialog code')).toContain(`--store ${busy.db.address}`);
  await page.getByLabel("Operator's token").fill(OPERATOR);
  await page.keyboard.press('Enter');
  await page.click('#confirm');
  await sees('#outcome', 'Resumed 1 delivery.');
  await page.keyboard.press('Escape');

  await page.click('#switcher summary');
  await page.getByRole('link', { name: 'lost' }).click();
  await sees('#stale', /^There are no figures\. .*missing\.db/);
  expect(page.url()).toBe(`${url}stores/lost/#/suspended`);
  expect(await textOf('header')).toContain('Enter token');
});

describe('trouble', () => {
  test('a lease that is not renewed and passes that fail are told apart, with no daemon advised', async () => {
    const { store, db } = await storeWithCli([]);
    await serveDashboard(store, { engineId: 'gone' }).then(async ({ collector }) => {
      await expect.poll(async () => (await store.report()).collector.lastPassAt).toBeDefined();
      await collector.stop();
    });
    const leaseEnds = (time) =>
      db.query("UPDATE spoolgc_store_owner SET engine_id = 'gone', incarnation_id = ?, expires_at = ?", [
        Buffer.alloc(16),
        time,
      ]);
    await leaseEnds(Date.now() + 60_000);
    const { url } = await serveDashboard(store, { engineId: 'heir' });
    const status = async () => (await fetch(`${url}api/status`)).json();
    await expect
      .poll(() => leaseEnds(Date.now() + 6_000).then(status))
      .toMatchObject({ collectorState: 'late', report: { alarms: [{ kind: 'late' }] } });

    await db.query(
      "CREATE TRIGGER refuse BEFORE INSERT ON spoolgc_notes WHEN NEW.name = 'heartbeat' BEGIN SELECT RAISE(FAIL, 'no'); END",
    );
    await db.query('UPDATE spoolgc_notes SET written_at = written_at - 60000');
    await leaseEnds(0);
    await expect.poll(async () => (await status()).collectorState).toBe('stalled');
    const [alarm] = (await status()).report.alarms;
    expect(alarm).toEqual({
      kind: 'stalled',
      message: expect.stringMatching(/^No pass .* See the log of the daemon heir\.$/),
    });
  });

  test('postgres: a read-only database is named at once, and no daemon is advised', async () => {
    const { store, db } = await storeWithCli(['a'], postgres);
    await store.publish('t', { body: 'hello' });
    const proxy = await startProxy(db.address);
    onTestFinished(() => proxy.close());
    const behindProxy = await openStore(proxy.address);
    onTestFinished(() => behindProxy.close());
    const { url } = await serveDashboard(behindProxy);
    const { page, sees, textOf, press } = await openPage(url);
    await sees('#tiles', 'Running');

    const name = new URL(db.address).pathname.slice(1);
    await db.query(`ALTER DATABASE "${name}" SET default_transaction_read_only = on`);
    proxy.cut();
    await sees('#alarms', 'this daemon cannot write to it');
    // As it is once the heartbeat has run out too.
    await db.query('UPDATE spoolgc_notes SET written_at = written_at - 60000');
    await sees('#tiles', /Cut off\s+last pass \d\d s ago/);
    expect(await textOf('main')).not.toContain('spoolgc daemon');

    await page.goto(`${url}#/holder?name=a`);
    await press('Pause…');
    await page.getByLabel("Operator's token").fill(OPERATOR);
    await page.keyboard.press('Enter');
    await page.click('#confirm');
    await sees('dialog .failure', /read-only/);
  });

  test('mysql: a database that is frozen or away is blamed, old figures look old, and a dead daemon is told apart', async () => {
    const { store, db } = await storeWithCli(['a'], mysql);
    const { id } = await store.publish('t', { body: 'hello' });
    const proxy = await startProxy(db.address);
    const { daemon, url } = await startListeningDaemon(proxy.address);
    const { page, sees, textOf } = await openPage(url);
    await sees('#verdict', 'a holds 5 B');
    expect(await textOf('#stale')).toBe('');

    proxy.freeze();
    await page.goto(`${url}#/message?id=${id}`);
    await sees('.failure', /^The database has not answered in 5 seconds\. The daemon is running\./);
    await sees('#stale', /^These figures are \d+ s old\. The database has not answered/);
    proxy.thaw();
    await sees('#why', 'is kept by a.');

    await page.goBack();
    await proxy.close();
    await sees('#stale', /^These figures are \d+ s old\. The server cannot be reached/);
    expect(await page.evaluate("getComputedStyle(document.querySelector('main')).filter")).toBe(
      'grayscale(1)',
    );
    await page.reload();
    await sees('#stale', /^There are no figures\. The server cannot be reached/);
    expect(await textOf('main')).toBe('');

    daemon.signal('SIGKILL');
    await sees('#stale', 'The daemon does not answer.');
  });

  test('a page whose password is no longer accepted says what to do', async () => {
    const { store } = await storeWithCli([]);
    const { collector, url } = await serveDashboard(store);
    const { sees } = await openPage(url, { httpCredentials: { username: '', password: 'the old one' } });
    await sees('#holders', 'There is no subscription or hold.');
    await collector.stop();
    const successor = await store.startCollector();
    await successor.listen(new URL(url).port, { token: 'a new one' });
    await sees('#stale', 'no longer accepts the password of this page. Reload');
  });
});
