import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { mysql } from '../support/engines.js';
import { freePort } from '../support/free-port.js';
import { leftoverRows } from '../support/leftovers.js';
import { changeAddress } from '../support/mysql-address.js';
import { tempDir } from '../support/temp-dir.js';
import { expectRefusal, fileWith, storeWithCli, succeeded } from './support.js';

const PASSWORD = 'hunter2';

test('every command has help of its own, with an example and --json', async () => {
  const help = async (...words) => {
    const { stdout } = succeeded(
      await runCli([...words, '--help'], { store: `mysql://u:${PASSWORD}@127.0.0.1/d` }),
    );
    expect(stdout).not.toContain(PASSWORD);
    return stdout;
  };
  const commands = [...(await help()).matchAll(/^ {2}([a-z]+) {2}/gm)].map(([, name]) => name);
  expect(commands).toEqual(expect.arrayContaining(['init', 'publish', 'daemon', 'report']));
  await Promise.all(
    commands.map(async (name) => {
      const text = await help(name);
      expect(text).toMatch(new RegExp(`^spoolgc ${name}\\b`));
      expect(text).toMatch(new RegExp(`Examples:\\n.*spoolgc ${name}\\b`));
      expect(text).toContain('--json');
      expect(text).not.toMatch(/^.{81}/m);
    }),
  );
});

test('only init creates a store, by default ./spoolgc.db', async () => {
  const cwd = tempDir();
  expectRefusal(await runCli(['daemon'], { cwd }), 1, /no store at .*spoolgc\.db.* `spoolgc init`/);
  expect(readdirSync(cwd)).toEqual([]);
  succeeded(await runCli(['init'], { cwd }));
  expect(readdirSync(cwd)).toEqual(['spoolgc.db']);
});

test('a file that is not a store is refused and left as it was, even by init', async () => {
  const text = 'Not a database.\n'.repeat(100);
  const store = fileWith(text);
  expectRefusal(await runCli(['init'], { store }), 1, /not a spoolgc store.* Check the path/);
  expect(readFileSync(store, 'utf8')).toBe(text);
});

test('bad input gets one line with the cause and the next step, and changes nothing', async () => {
  const { store, db, cli } = await storeWithCli();
  await store.publish('t', { body: 'kept' });
  const state = () =>
    Promise.all([leftoverRows(db), db.count('holders'), db.query('SELECT * FROM spoolgc_refs')]);
  const before = await state();
  const file = fileWith('text');
  const many = ['a', 'b'].flatMap((name) => ['--property', `${name}=${'x'.repeat(70_000)}`]);
  const cases: [string[], number, RegExp][] = [
    [['publsh'], 2, /Unknown command\. Did you mean publish\? See --help/],
    [['why'], 2, /An argument is missing\. The usage is: spoolgc why <id>\./],
    [['xyzzyxx'], 2, /Unknown command: xyzzyxx\. See --help/],
    [['receive', 'a', '--akc'], 2, /Unknown argument: akc\. See --help/],
    [['receive', 'a', '--max', 'ten'], 2, /--max must be a whole number, not "ten"\. See --help/],
    [['receive', 'a', '--max', '1', '--max', '2'], 2, /--max is given more than once\. See --help/],
    [['receive', 'a', '--out', file], 1, /cannot be saved in .* Name a folder/],
    [['receive', 'nobody'], 1, /no subscription named "nobody".* `spoolgc report`/],
    [['publish', 'typo', file], 1, /Topic "typo" has no subscription.* `spoolgc subscribe/],
    [['publish', 't', file, 'missing'], 1, /"missing" cannot be read: no such file.* Check the path/],
    [['publish', 't', file, ...many], 1, /properties.* the limit is 131,072\. \w+/i],
    [['publish', 't', '--properties', '{"id": 9007199254740993}'], 2, /"id" that is too large.* as a string/],
    [['publish', 't', '--properties', '{"n": 1, "n": 2}'], 2, /--properties names "n" twice/],
    [['subscribe', 'b', '--topic', 't', '--filter', '{"n": 1e-400}'], 2, /--filter .* too many digits/],
    [['subscribe', 'n'.repeat(256), '--topic', 't'], 1, /256 bytes, and the limit is 255\. Use a shorter/],
    [['unsubscribe', 'a'], 1, /would drop 1 undelivered message.*--force/],
    [['hold', '1234', 'audit'], 2, /"1234" is not a message id\. Use the id/],
    [['run', 'sweep'], 2, /Unknown job "sweep"\. The choices are .*"rollup"/],
  ];
  await Promise.all(cases.map(async ([args, code, words]) => expectRefusal(await cli(args), code, words)));
  expect(await state()).toEqual(before);
});

test('a wrong password, server or address is explained without the password', async () => {
  const db = await mysql.create();
  const wrong = changeAddress(db.address, { password: PASSWORD, search: '?allowPublicKeyRetrieval=true' });
  const nowhere = `127.0.0.1:${await freePort()}/d`;
  const cases: [string[], number, RegExp][] = [
    [['init', '--store', wrong], 1, /Access was denied.* Check the user, the password/],
    [['daemon', '--store', `mysql://u:${PASSWORD}@${nowhere}`], 1, /cannot be reached.* Check the host/],
    [['report', '--store', db.address], 1, /no spoolgc store.* `spoolgc init`/],
    [['init', '--store', `mysql://u:${PASSWORD}#@${nowhere}`], 1, /not a valid URL.* percent-encode/],
    [
      ['init', '--store', `mysq://u:${PASSWORD}@${nowhere}`],
      1,
      /does not start with postgres:.*mysql:.* Use postgres:.*mysql:/,
    ],
    [['report', `mysq://u:${PASSWORD}@${nowhere}`], 2, /Unknown argument: mysq:\/\/u:\*\*\*@/],
    [
      ['report', `jdbc:mysql://127.0.0.1/d?password=${PASSWORD}`],
      2,
      /Unknown argument: jdbc:.*password=\*\*\*/,
    ],
    [['report', `-p${PASSWORD}`], 2, /Unknown option: -p\./],
  ];
  await Promise.all(
    cases.map(async ([args, code, words]) => {
      const result = await runCli(args);
      expectRefusal(result, code, words);
      expect(result.stderr).not.toContain(PASSWORD);
    }),
  );
  expect(await db.query('SHOW TABLES')).toEqual([]);
});
