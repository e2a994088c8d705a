import { expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { leftoverRows } from '../support/leftovers.js';
import { AS_TERMINAL, expectRefusal, jsonOf, linesOf, storeWithCli, succeeded } from './support.js';

/** Three messages of 5 bytes: two are garbage, and "b" still holds one. */
async function withGarbage() {
  const { store, db, cli } = await storeWithCli(['a', 'b']);
  await store.publishMany('t', Array(3).fill({ body: 'hello' }));
  await store.runJob('rollup');
  await store.ack(await store.receive('a', { max: 3 }));
  await store.ack(await store.receive('b', { max: 2 }));
  return { store, db, cli };
}

test('no spelling of --dry-run deletes anything', async () => {
  const { db, cli } = await withGarbage();
  const before = await leftoverRows(db);
  const misspelt = [
    ...['--dry-run=yes', '--dry-run=false', '--dry-run=', '--dry-run 0', '--no-dry-run', '--dry-run.x'],
    ...['--dryrun', '--dryRun', '-dry-run', '-n', '—dry-run', '-- --dry-run', '--store --dry-run'],
  ].map((words) => `purge ${words}`);
  const lines = [...misspelt, '--dry-run purge', 'run purge --dry-run'];
  for (const result of await Promise.all(lines.map((line) => cli(line.split(' ')))))
    expectRefusal(result, 2, /./);
  expect(await leftoverRows(db)).toEqual(before);
});

test('--dry-run foretells the purge, and suggests it for the same store', async () => {
  const { db, cli } = await withGarbage();
  const before = await leftoverRows(db);
  expect(linesOf(await runCli(['purge', '--dry-run', '--store', db.address], { store: 'other.db' }))).toEqual(
    ['Would delete 2 messages (10 B). Nothing was changed.', `Next: spoolgc purge --store ${db.address}`],
  );
  expect(await leftoverRows(db)).toEqual(before);

  expect(await cli(['purge'])).toMatchObject({ code: 0, stdout: 'Deleted 2 messages (10 B).\n', stderr: '' });
  expect(await db.count('spool')).toBe(1);
});

test('purge draws a progress bar on a terminal, and clears it', async () => {
  const { cli } = await withGarbage();
  const { stderr } = succeeded(await cli(['purge'], { env: AS_TERMINAL }));
  expect(stderr).toMatch(/\r\[#+\] 2 messages, 10 B/);
  expect(stderr.endsWith('\r\x1b[K')).toBe(true);
});

test('run JOB runs that job alone, and shows the depths before and after', async () => {
  const { db, cli } = await withGarbage();
  const { stdout } = succeeded(await cli(['run', 'rollup']));
  expect(stdout).toMatch(/^Ran rollup in .* added up 5 reference changes/);
  expect(stdout).toMatch(/log 2 +5 +0\n/);

  expect(jsonOf(await cli(['run', 'rollup', '--json']))).toMatchObject({ after: { totals: 1, zeroSum: 2 } });
  expect(await db.count('spool')).toBe(3);
  expect(jsonOf(await cli(['run', 'purge', '--json']))).toMatchObject({
    figures: { messages: 2, bytes: 10 },
    before: { zeroSum: 2 },
    after: { zeroSum: 0 },
  });
  expect(await db.count('spool')).toBe(1);
});

test("report gives the amounts, holders, depths and last run; as JSON, the library's report", async () => {
  const { store, cli } = await withGarbage();
  const { stdout } = succeeded(await cli(['report']));
  expect(stdout).toMatch(/^2 messages \(10 B\) are free, and waiting to be purged/);
  for (const row of [
    /held +1 +5 B/,
    /b +1 +5 B/,
    /reference changes in log 2 \(being written\) +5\n/,
    /messages with a reference total +3\n/,
    /messages for the next purge to check +0\n/,
  ])
    expect(stdout).toMatch(row);
  expect(stdout).toMatch(/rollup .* ago .* ms +added up 3 reference changes/);
  expect(jsonOf(await cli(['report', '--json']))).toEqual({
    ...(await store.report()),
    time: expect.any(String),
    scannedAt: expect.any(String),
    disk: expect.any(Object),
  });
});

test('a report without alarms ends with the command that lists the backlog', async () => {
  const { store, db } = await storeWithCli(['slow one']);
  await store.publish('t', { body: Buffer.alloc(200_000) });
  store.startCollector();
  await expect.poll(async () => (await store.report()).alarms).toEqual([]);
  expect(linesOf(await runCli(['report', '--store', db.address])).at(-1)).toBe(
    `Next: spoolgc list --holder 'slow one' --store ${db.address}`,
  );
});

test('control characters in names, bodies and arguments never reach the terminal', async () => {
  const reversing = 'evil\u202e';
  const clearing = '\x1b[2J\x9b2J\x07\r';
  const { store, cli } = await storeWithCli([reversing, 'json']);
  await store.publish('t', { body: `body${clearing}`, properties: { filename: `evil${clearing}` } });
  const commands = [
    ['report'],
    ['receive', reversing],
    ['receive', 'json', '--json'],
    ['subscribe', `evil${clearing}`, '--topic', 't'],
    ['publish', 't', `evil${clearing}`],
  ];
  const results = await Promise.all(commands.map((args) => cli(args, { env: AS_TERMINAL })));
  expect(results.map(({ code }) => code)).toEqual([0, 0, 0, 2, 1]);
  for (const { stdout, stderr } of results) {
    const shown = stdout + stderr;
    expect(shown).toMatch(/(evil|body)\\u/);
    expect(shown.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
  }
});
