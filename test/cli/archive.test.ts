import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { UNKNOWN_ID } from '../support/samples.js';
import { tempDir } from '../support/temp-dir.js';
import { expectRefusal, jsonOf, linesOf, storeWithCli, succeeded } from './support.js';

const SCAN = randomBytes(100_000);

/** Three messages that are in the archive "audit", and no longer in the store. */
async function archivedStore() {
  const { store, cli } = await storeWithCli([]);
  const folder = join(tempDir(), 'audit');
  await store.archive.create('audit', { topic: 't', to: folder });
  await store.topic('t', { tracking: { for: '1d' } });
  const results = await store.publishMany(
    't',
    [1, 2, 3].map((n) => ({
      body: `order ${n}`,
      properties: { n },
      parts: [{ name: '../scan', data: SCAN }],
    })),
  );
  await store.runJob('archive');
  await store.purge();
  return { store, cli, folder, ids: results.map(({ id }) => id) };
}

const nextOf = (lines: string[]) => lines.at(-1).replace('Next: spoolgc ', '').split(' ');

test('an update of an archive keeps the settings that it does not name, and remove guards its backlog', async () => {
  const { store, cli } = await storeWithCli([]);
  const folder = join(tempDir(), 'audit');
  const created = await cli(['archive', 'create', 'audit', '--topic', 't', '--to', folder, '--keep', '30d']);
  expect(linesOf(created)[0]).toBe(`Archive "audit" now writes the messages of topic "t" to ${folder}.`);
  succeeded(await cli(['archive', 'create', 'audit', '--update', '--filter', '{"n": 1}']));
  expect(await store.archive.list()).toMatchObject([
    { topic: 't', folder, keep: 30 * 86_400_000, filter: { n: { equals: 1 } } },
  ]);

  await store.publish('t', { body: 'x', properties: { n: 1 } });
  expect(succeeded(await cli(['report'])).stdout).toMatch(/\nArchives\n.*\n +audit +ok +1 +0 /);
  expectRefusal(await cli(['archive', 'remove', 'audit']), 1, /--force|force/);
  expect(jsonOf(await cli(['archive', 'remove', 'audit', '--force', '--json']))).toMatchObject({
    dropped: 1,
  });
});

test('the folder alone is enough to list, find, get and verify, and damage exits with 3', async () => {
  const { folder, ids } = await archivedStore();
  const cwd = dirname(folder);
  const cli = (...args: string[]) => runCli(['archive', ...args], { store: join(cwd, 'none.db'), cwd });

  expect(jsonOf(await cli('list', 'audit', '--json'))).toMatchObject({
    name: 'audit',
    total: { messages: 3 },
  });
  const page = linesOf(await cli('find', folder, '--since', '1h', '--limit', '2'));
  expect(page.join('\n').match(/[\da-f-]{36}(?= )/g)).toEqual(ids.slice(0, 2));
  expect(jsonOf(await cli(...nextOf(page).slice(1), '--json')).messages).toMatchObject([{ id: ids[2] }]);
  const [body, scan] = linesOf(await cli('get', folder, ids[1], '--out', join(cwd, 'out')));
  expect([readFileSync(body, 'utf8'), dirname(scan)]).toEqual(['order 2', join(cwd, 'out')]);
  expect(readFileSync(scan).equals(SCAN)).toBe(true);
  expectRefusal(await cli('get', folder, UNKNOWN_ID), 1, /is not in the archive/);
  expect(linesOf(await cli('verify', folder))).toEqual([
    `No damage found in ${folder}: 3 messages in 1 segment.`,
  ]);

  const file = (readdirSync(folder, { recursive: true }) as string[]).find((name) =>
    name.endsWith('.jsonl.gz'),
  );
  const bytes = readFileSync(join(folder, file));
  bytes[bytes.length >> 1] ^= 1;
  writeFileSync(join(folder, file), bytes, { mode: 0o600 });
  for (const command of ['verify', 'find'])
    expect(await cli(command, folder)).toMatchObject({ code: 3, stdout: expect.stringContaining(file) });
});

test('get, why and trace of a purged message lead to the archive, and restore acts only with --force', async () => {
  const { store, cli, ids } = await archivedStore();
  const next = `Next: spoolgc archive get audit ${ids[0]}`;
  expectRefusal(await cli(['get', ids[0]]), 1, new RegExp(`is in the archive "audit".*${next}`));
  for (const command of ['why', 'trace']) expect(linesOf(await cli([command, ids[0]]))).toContain(next);
  expect(succeeded(await cli(nextOf([next]))).stdout).toBe('order 1');

  await store.subscribe('billing', { topic: 't' });
  expectRefusal(await cli(['archive', 'restore', 'audit', '--topic', 't']), 2, /Say which messages/);
  const figures = linesOf(
    await cli(['archive', 'restore', 'audit', '--since', '1h', '--subscription', 'billing']),
  );
  expect(figures[0]).toBe('Would restore 3 messages (300 kB) to "billing". Nothing was changed.');
  expect(await store.receive('billing')).toEqual([]);
  expect(linesOf(await cli(nextOf(figures)))[0]).toBe('Restored 3 messages (300 kB) to "billing".');
  const restored = await store.receive('billing', { max: 10 });
  expect(restored.map(({ properties }) => properties.restoredFrom)).toEqual(ids);

  const { id } = await store.publish('t', { body: restored[0].part('../scan') });
  expect(succeeded(await cli(['why', id])).stdout).toContain(
    `Its part "body" (100 kB) is stored once, and stays until these messages are deleted too:\n  ${restored[0].id}\n`,
  );
});
