import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { readConfigFile } from '../../src/cli/config/config-file.js';
import { checkCron } from '../../src/daemon/schedules.js';
import { parseApiTokens, parseEndpoint, RIGHTS } from '../../src/http/access.js';
import { LONG } from '../support/loaded-stores.js';
import { tempDir } from '../support/temp-dir.js';
import { attempt, expectClear, expectToEnd, long, mistyped, runs, SECRET, soupOf } from './support.js';

const tokenFile = (tokens) => tokens.map(({ token, rights }) => `${token} ${rights}\r\n`).join('');

test('a file of API tokens is refused without quoting it, or reads back', LONG, () => {
  const sound = fc.constant(`# Billing\n${SECRET} publish, consume\n\n${SECRET}2\n`);
  fc.assert(
    fc.property(fc.oneof(mistyped(sound), soupOf([SECRET, ' ', '\n', '#', ...RIGHTS])), (text) => {
      const tokens = attempt(() => parseApiTokens(text, 'the file'));
      if (tokens) expect(parseApiTokens(tokenFile(tokens), 'the file')).toEqual(tokens);
    }),
    runs(500),
  );
});

test('a schedule or an address to listen on is taken, or is refused clearly', LONG, () => {
  const cron = mistyped(fc.constantFrom('*/10 * * * * *', '30 2 1-5,L jan *', '0 3 * * 1#1', '@daily'));
  const listen = mistyped(fc.constantFrom('9464', 'localhost:9464', '[::1]:9464'));
  fc.assert(
    fc.property(cron, listen, (schedule, endpoint) => {
      const checked = attempt(() => checkCron(schedule, 'rollup'));
      if (checked) expect(checkCron(checked, 'rollup')).toBe(checked);
      expect(attempt(() => parseEndpoint(endpoint, SECRET))?.port ?? 0).toBeLessThan(65_536);
    }),
    runs(100),
  );
});

function configReader() {
  const cwd = process.cwd();
  const path = join(tempDir(), 'spoolgc.yml');
  onTestFinished(() => process.chdir(cwd));
  return (text: string) => (writeFileSync(path, text), readConfigFile(path, { PASSWORD: SECRET }));
}

const YAML = `token: ${SECRET}
max-lag: &lag 5s
stores:
  a: ./a.db
  b:
    address: postgres://me@db.test/b
    password: \${PASSWORD}
    batch-time: *lag
    api-token:
      - ${SECRET}2 publish
  c: { address: 'mysql://me:${SECRET}@db.test/c', rate: 5, fill: 80%, replicas: [] }
`;
const JSON_TEXT = JSON.stringify({ token: SECRET, stores: { a: `mysql://me:${SECRET}@db.test/a` } }, null, 1);

test('a config file lists stores, or is refused clearly and without its secrets', LONG, async () => {
  const read = configReader();
  for (const sound of [YAML, JSON_TEXT]) expect((await read(sound)).stores).not.toEqual([]);
  const words = [
    'stores:',
    'a:',
    ' ',
    '\n',
    '\n  ',
    '- ',
    '? ',
    '&a ',
    '*a',
    '!!',
    '|',
    '---',
    '<<:',
    './a.db',
  ];
  await fc.assert(
    fc.asyncProperty(
      fc.oneof(mistyped(fc.constantFrom(YAML, YAML, JSON_TEXT)), soupOf(words)),
      async (text) => {
        const config = await read(text).catch(expectClear);
        expect(config?.stores).not.toEqual([]);
      },
    ),
    runs(150),
  );
});

test('long and deep files end', async () => {
  const texts = ['a', ' ', ',', '\n', '1,', '1-'].map((unit) => `${SECRET} ${long(unit)}!`);
  expectToEnd((text) => parseApiTokens(text, 'the file'), texts);
  expectToEnd((text) => parseEndpoint(text, SECRET), ['a', ':', '1'].map(long));
  expectToEnd(
    (text) => checkCron(text, 'rollup'),
    [`${long('1,')}1 * * * *`, `${long('1')} * * * *`, '1-999999999999 * * * *'],
  );
  const read = configReader();
  for (const text of ['['.repeat(5_000), `a: "${long('[')}`, `${long(' ')}a`, 'stores: &a { a: *a }'])
    expect(await read(text).catch(expectClear)).toBeUndefined();
});
