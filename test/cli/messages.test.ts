import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { describe, expect, test } from 'vitest';
import { runCli, startCli } from '../support/cli.js';
import { engines } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { tempDir } from '../support/temp-dir.js';
import { waitFor } from '../support/wait.js';
import { bodiesFor, fileWith, jsonOf, linesOf, storeWithCli, succeeded } from './support.js';

test.each(engines)('$name: files reach each subscriber intact, and go after the last', async (engine) => {
  const db = await engine.create();
  const cli = (...args) => runCli(args, { store: db.address });
  const contents = [readFileSync('package.json'), randomBytes(700_000), Buffer.alloc(0)];
  const files = contents.map((content, index) => fileWith(content, `fichier é ${index}`));
  const bytes = Buffer.concat(contents).length;

  expect(succeeded(await cli('init')).stdout).toContain('is ready');
  (await Promise.all(['a', 'b'].map((name) => cli('subscribe', name, '--topic', 't')))).forEach(succeeded);
  const ids = linesOf(await cli('publish', 't', ...files, '--property', 'region=eu'));
  expect(await db.count('spool')).toBe(3);

  const saved = linesOf(await cli('receive', 'a', '--max', '9', '--ack', '--out', tempDir()));
  expect(saved.map((path, index) => readFileSync(path).equals(contents[index]))).toEqual([true, true, true]);
  expect(jsonOf(await cli('purge', '--json'))).toMatchObject({ messages: 0, complete: true });

  expect(jsonOf(await cli('receive', 'b', '--max', '9', '--ack', '--json'))).toMatchObject([
    { id: ids[0], body: contents[0].toString(), properties: { filename: 'fichier é 0', region: 'eu' } },
    { id: ids[1], bodyBase64: contents[1].toString('base64') },
    { id: ids[2], body: '' },
  ]);
  expect(jsonOf(await cli('purge', '--json'))).toEqual({ messages: 3, bytes, complete: true, dryRun: false });
  expect(await leftoverRows(db)).toEqual({});
});

test('standard input comes back byte for byte, unnamed or as - among files', async () => {
  const { store, cli } = await storeWithCli();
  const input = Buffer.from([0, 255, 13, 10, 27, 128]);
  succeeded(await cli(['publish', 't'], { input }));
  expect(succeeded(await cli(['receive', 'a', '--ack'])).stdoutBytes).toEqual(input);

  succeeded(await cli(['publish', 't', fileWith('first'), '-', fileWith('third')], { input: 'second' }));
  expect(await bodiesFor(store, 'a')).toEqual(['first', 'second', 'third']);
});

test('names that look like a number, a dash or a request for help are taken as typed', async () => {
  const { store, cli } = await storeWithCli([]);
  succeeded(await cli(['subscribe', '1e3', '--topic', '-']));
  succeeded(await cli(['publish', '-', 'help'], { cwd: dirname(fileWith('text', 'help')) }));
  expect(await bodiesFor(store, '1e3')).toEqual(['text']);
});

test('--lines publishes from a pipe as lines arrive, and says how far it got if a later one is bad', async () => {
  const { store, db } = await storeWithCli();
  const publisher = startCli(['publish', 't', '--lines', '--json'], { store: db.address });
  publisher.child.stdin.write('early\n');
  await waitFor(() => publisher.stdout);
  publisher.child.stdin.end(Buffer.from([0xff, 0x0a]));
  const { code, stdout, stderr } = await publisher.exited;
  expect(code).toBe(1);
  expect(stderr).toContain('Published 1 message before this failure.');
  expect(JSON.parse(stdout)).toHaveLength(1);
  expect(await bodiesFor(store, 'a')).toEqual(['early']);
});

describe('receive', () => {
  test('--ack acknowledges nothing if the reader goes away', async () => {
    const { store, db } = await storeWithCli();
    await store.publishMany('t', [{ body: 'small' }, { body: Buffer.alloc(4_000_000) }]);
    const receiver = startCli(['receive', 'a', '--max', '2', '--ack'], { store: db.address });
    receiver.child.stdout.once('data', () => receiver.child.stdout.destroy());
    const { code, stderr } = await receiver.exited;
    expect(code).toBe(1);
    expect(stderr).toMatch(/^spoolgc: The output could not be written: .*\n$/);
    expect(await db.count('refs')).toBe(2);
  });

  test('without --ack, the messages come again', async () => {
    const { store, cli } = await storeWithCli();
    await store.publishMany('t', [{ body: 'one' }, { body: 'two\n' }]);
    expect(linesOf(await cli(['receive', 'a', '--max', '5', '--lease', '1ms']))).toEqual(['one', 'two']);
    await waitFor(async () => (await bodiesFor(store, 'a')).includes('one'));
  });

  test('receipts acknowledge, fail and renew from other processes', async () => {
    const { store, cli } = await storeWithCli();
    await store.publishMany('t', [{ body: 'one' }, { body: 'two' }]);
    const [one, two] = JSON.parse(
      (await cli(['receive', 'a', '--max', '2', '--wait', '1s', '--json'])).stdout,
    );
    expect((await cli(['renew', one.receipt, two.receipt, '--lease', '1h'])).stdout).toBe(
      'Renewed 2 leases.\n',
    );
    expect((await cli(['ack', one.receipt])).stdout).toBe('Acknowledged 1 delivery.\n');
    expect((await cli(['nack', two.receipt, '--error', 'No.', '--delay', '0s'])).stdout).toBe(
      'Failed 1 attempt.\n',
    );
    expect(await bodiesFor(store, 'a')).toEqual(['two']);
  });

  test("--out keeps a file in its folder, whatever the publisher's name for it", async () => {
    const { store, cli } = await storeWithCli();
    await store.publish('t', { body: 'x', properties: { filename: '/../../up' } });
    const folder = tempDir();
    expect(linesOf(await cli(['receive', 'a', '--out', folder])).map(dirname)).toEqual([folder]);
  });
});

test('a hold outlasts a forced unsubscribe, until it is released', async () => {
  const { store, db, cli } = await storeWithCli();
  const [{ id }] = await store.publishMany('t', [{ body: 'kept' }, { body: 'dropped' }]);
  expect(jsonOf(await cli(['hold', id, 'audit', '--json']))).toBe(true);
  expect(jsonOf(await cli(['unsubscribe', 'a', '--force', '--json']))).toMatchObject({ dropped: 2 });
  expect(await store.purge()).toMatchObject({ messages: 1 });
  expect(await (await store.get(id)).text()).toBe('kept');

  expect(jsonOf(await cli(['release', id, 'audit', '--json']))).toBe(true);
  await store.purge();
  expect(await leftoverRows(db)).toEqual({});
});

test('receive says that a subscription is paused, and how to resume it', async () => {
  const { store, cli } = await storeWithCli(['a b', 'c']);
  await store.broker.pause('a b');
  expect(succeeded(await cli(['receive', 'a b'])).stderr).toMatch(/is paused.* Next: spoolgc resume 'a b'/);
  expect(succeeded(await cli(['receive', 'c'])).stderr).toBe('No message is ready for "c".\n');
});
