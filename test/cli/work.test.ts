import { randomBytes } from 'node:crypto';
import { chmodSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { inheritedEnvironment } from '../../src/cli/program/environment.js';
import { startCli } from '../support/cli.js';
import { freshStore, sqlite } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';
import { waitFor } from '../support/wait.js';
import { expectRefusal, fileWith, succeeded } from './support.js';

/** Subscription "a" gives each message one attempt, so a failure shows as a suspension. */
async function workshop() {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't', retry: { attempts: 1 } });
  const [cwd, temporary] = [tempDir(), tempDir()];
  const start = (args: string[], env = {}) =>
    startCli(['work', ...args], { store: db.address, cwd, env: { TMPDIR: temporary, ...env } });
  const read = (name: string) => (existsSync(join(cwd, name)) ? readFileSync(join(cwd, name), 'utf8') : '');
  const errors = async () =>
    Object.fromEntries((await store.suspended()).map(({ id, error }) => [id, error]));
  return { store, db, cwd, temporary, start, read, errors };
}

/** A zombie has ended, and only waits for whoever adopted it. */
function isRunning(pid: string) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid.trim()}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

test('a program gets its arguments, the body and the rest of the message, but no secret', async () => {
  const { store, db, cwd, temporary, start, read } = await workshop();
  const body = randomBytes(700_000);
  const properties = { note: '$(touch pwned)\0\n' };
  const parts = [{ name: '../scan', contentType: 'image/png', data: 'pixels' }];
  const usual = await store.publish('t', { body, contentType: 'a/b', orderingKey: 'é', properties, parts });
  const large = { text: 'x'.repeat(128 * 1024 - 11) };
  const odd = await store.publish('t', { properties: large, orderingKey: 'a\0b' });

  const words = ['-xy', '--json', '--name', '--help', '-', '--', '', '1e3', '"a b"', '$HOME;', 'help'];
  const script = `id=$SPOOLGC_MESSAGE_ID; cat /dev/stdin > $id.body; env -0 > $id.env; printf '%s\\0' "$@" > args
    cp -r "$(dirname "$SPOOLGC_MESSAGE_FILE")" $id; echo $id`;
  const env = { SPOOLGC_TOKEN: 'secret', SPOOLGC_CONTENT_TYPE: 'stale', SPOOLGC_URL: 'asked', OWN: 'kept' };
  const run = start(['a', '--pass-env', 'SPOOLGC_URL', '--', 'sh', '-c', script, 'sh', ...words], env);
  await waitFor(() => run.stdout.includes(odd.id) || run.child.exitCode !== null);
  run.signal('SIGTERM');
  expect(succeeded(await run.exited).stdout).toBe(`${usual.id}\n${odd.id}\n`);

  const envOf = ({ id }) =>
    Object.fromEntries(
      read(`${id}.env`)
        .split('\0')
        .map((pair) => pair.split(/=(.*)/s)),
    );
  expect(read('args').split('\0')).toEqual([...words, '']);
  expect(readFileSync(join(cwd, `${usual.id}.body`)).equals(body)).toBe(true);
  expect(envOf(usual)).toMatchObject({
    SPOOLGC_TOPIC: 't',
    SPOOLGC_SUBSCRIPTION: 'a',
    SPOOLGC_ATTEMPT: '1',
    SPOOLGC_CONTENT_TYPE: 'a/b',
    SPOOLGC_ORDERING_KEY: 'é',
    SPOOLGC_PROPERTIES: JSON.stringify(properties),
    SPOOLGC_STORE: store.name,
    SPOOLGC_URL: 'asked',
    OWN: 'kept',
  });
  expect(JSON.parse(envOf(usual).SPOOLGC_PARTS)).toEqual([
    { name: '../scan', contentType: 'image/png', size: 6, path: expect.stringMatching(/\/part-1$/) },
  ]);
  expect(read(`${usual.id}/part-1`)).toBe('pixels');
  for (const name of ['TOKEN', 'CONTENT_TYPE', 'PROPERTIES', 'ORDERING_KEY'])
    expect(envOf(odd)[`SPOOLGC_${name}`], name).toBeUndefined();
  expect(JSON.parse(read(`${odd.id}/message.json`))).toMatchObject({
    properties: large,
    orderingKey: 'a\0b',
  });
  expect(readdirSync(temporary)).toEqual([]);
  await store.purge();
  expect(await db.count('spool')).toBe(0);
});

test("the store's password reaches a program only if it is asked for", ({ onTestFinished }) => {
  const before = process.env;
  process.env = { PGPASSWORD: 'secret' };
  onTestFinished(() => void (process.env = before));
  const store = { address: 'postgres://app:secret@db/shop', name: 'postgres://app@db/shop' };
  expect(inheritedEnvironment(store, [])).toEqual({ SPOOLGC_STORE: store.name });
  expect(inheritedEnvironment(store, ['SPOOLGC_STORE', 'PGPASSWORD'])).toEqual({
    SPOOLGC_STORE: store.address,
    PGPASSWORD: 'secret',
  });
  expect(() => inheritedEnvironment(store, ['TYPO'])).toThrow('"TYPO", which is not set');
});

test('only an exit with 0 in time acknowledges, and no program sees half a body', async () => {
  const { store, db, start, read, errors } = await workshop();
  const publish = async (topic, body = Buffer.alloc(0)) =>
    (await store.publish('t', { body, contentType: topic })).id;
  const damaged = await publish('damaged', randomBytes(3_000_000));
  await db.query('DELETE FROM spoolgc_parts WHERE fragment_no = 9');
  const [fails, killed, slow] = [await publish('fails'), await publish('killed'), await publish('slow')];
  const unread = await publish('unread', randomBytes(1_000_000));
  const script = `echo $SPOOLGC_CONTENT_TYPE >> begun; case $SPOOLGC_CONTENT_TYPE in
    fails) seq 5000 >&2; printf 'the\\0cause' >&2; exit 3;;
    killed) kill -9 $$;;
    slow) trap 'exit 0' TERM; sleep 600 & echo $! > slow; wait;;
    unread) sleep 600 2>&- & echo $! > left;;
  esac`;
  const run = start(['a', '--concurrency', '5', '--timeout', '2s', '--', 'sh', '-c', script]);
  await waitFor(async () => (await store.suspended()).length === 4);
  run.signal('SIGTERM');
  const { stderr } = succeeded(await run.exited);

  expect(await errors()).toEqual({
    [damaged]: expect.stringContaining('lacks some of its bytes'),
    [fails]: expect.stringMatching(/^The program exited with 3\.\n[\d\n]+5000\nthe.cause$/),
    [killed]: 'The program was killed by SIGKILL.',
    [slow]: 'The program timed out after 2s.',
  });
  expect(read('begun').trim().split('\n').sort()).toEqual(['fails', 'killed', 'slow', 'unread']);
  expect(stderr).toContain('1\n2\n3\n');
  expect([read('slow'), read('left')].map(isRunning)).toEqual([false, false]);
  await store.purge();
  expect(await store.get(unread)).toBeUndefined();
});

test('a command that cannot be started is refused, and costs no attempt', async () => {
  const { store, start } = await workshop();
  await store.publish('t', { body: 'x' });
  await Promise.all(
    [
      [['a'], 2, /The command is missing/],
      [['a', '--', 'echo hello'], 1, /not on the PATH.*No shell/],
      [['a', '--', fileWith('x')], 1, /cannot be started: permission denied/],
    ].map(async ([args, code, words]) => expectRefusal(await start(args).exited, code, words)),
  );
  const script = fileWith('#!/no/such/interpreter\n');
  chmodSync(script, 0o755);
  const [broken, unknown] = await Promise.all([
    start(['a', '--', script]).exited,
    start(['b', '--', 'true']).exited,
  ]);
  expect(broken).toMatchObject({ code: 1, stderr: expect.stringMatching(/spoolgc: .*#! line.*\n$/) });
  expect(unknown).toMatchObject({ code: 1, stderr: expect.stringMatching(/spoolgc: .*"b".*\n$/) });
  expect(await store.receive('a')).toMatchObject([{ attempt: 1 }]);
});

test('a lease is renewed while the program runs, and its loss ends the program', async () => {
  const { store, start, read } = await workshop();
  await store.subscribe('b', { topic: 'u' });
  await store.publish('u', { body: 'x' });
  const run = start(['b', '--lease', '2s', '--', 'sh', '-c', 'echo $$ > pid; exec sleep 600']);
  const pid = await waitFor(() => read('pid'));
  expect(await store.receive('b', { wait: '3s' })).toEqual([]);
  expect(isRunning(pid)).toBe(true);

  await store.drop('b', { all: true, force: true });
  await waitFor(() => !isRunning(pid));
  run.signal('SIGTERM');
  expect(succeeded(await run.exited).stderr).toMatch(/The program was ended\. The lease/);
});

test('Ctrl-C lets running programs finish, and a second one ends even those that ignore SIGTERM', async () => {
  const { store, cwd, start, read, errors } = await workshop();
  const [quick, stubborn, later] = await store.publishMany(
    't',
    ['quick', 'stubborn', 'later'].map((body) => ({ body })),
  );
  const script = `name=$(cat); trap '' TERM; cut -d' ' -f5 /proc/$$/stat > $name.group; echo $$ > $name
    until [ -e $name.go ]; do sleep 0.1; done`;
  const run = start(['a', '--concurrency', '2', '--stop-timeout', '1h', '--', 'sh', '-c', script]);
  await waitFor(() => read('quick') && read('stubborn'));
  // A terminal signals the worker's process group, so a program must lead one of its own.
  expect(read('quick.group')).toBe(read('quick'));
  run.signal('SIGINT');
  await waitFor(() => run.stderr.includes('stopping'));
  writeFileSync(join(cwd, 'quick.go'), '');
  await waitFor(() => !isRunning(read('quick')));
  await sleep(600);
  expect(isRunning(read('stubborn'))).toBe(true);
  run.signal('SIGINT');
  succeeded(await run.exited);

  expect(isRunning(read('stubborn'))).toBe(false);
  expect(await errors()).toEqual({ [stubborn.id]: expect.stringContaining('The worker stopped') });
  expect(await store.receive('a', { max: 3 })).toMatchObject([{ id: later.id, attempt: 1 }]);
  await store.purge();
  expect(await store.get(quick.id)).toBeUndefined();
});
