import { mkdirSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { planFromFile } from '../../src/cli/config/plan.js';
import { givenSettings } from '../../src/cli/config/settings.js';
import { tempDir } from '../support/temp-dir.js';

const SECRET = 'hunter2-hunter2-hunter2';

/** A folder with some secrets in it, and a function that reads a config file there. */
function folder() {
  const [dir, cwd] = [realpathSync(tempDir()), process.cwd()];
  onTestFinished(() => process.chdir(cwd));
  mkdirSync(join(dir, 'secrets'));
  writeFileSync(join(dir, 'secrets/address'), `\ufeffmysql://app:${SECRET}@127.0.0.1:1/b\r\n`);
  writeFileSync(join(dir, 'secrets/password'), `${SECRET}\n`);
  writeFileSync(join(dir, 'a.db'), '');
  symlinkSync('a.db', join(dir, 'link.db'));
  async function read(content, env = {}, args = {}) {
    process.chdir(cwd);
    const [path, notes] = [join(dir, 'spoolgc.yaml'), new Set<string>()];
    writeFileSync(path, content);
    const plan = await planFromFile(path, givenSettings(args, env, notes), env, notes);
    return { ...plan, notes: [...notes].map((note) => note.replaceAll(`${dir}/`, '')) };
  }
  return { dir, read };
}

const YAML = `listen: 9464
rate: 100
max-lag: 30s
jobs:
  purge: '30 2 * * *' # nightly
stores:
  no: a.db
  007:
    address-file: secrets/address
    rate: null
    replicas: ['mysql://monitor@127.0.0.1:2']
    jobs: { check: '0 4 * * *' }
  c:
    address: postgres://app@127.0.0.1:1/c?connection_limit=7
    password: \${PASSWORD}
    engine-id: 1e3
    log-level: debug
    api-token: ['\${TOKEN} publish']
`;
const ENV = { PASSWORD: 'p#ss/w@rd &\r', TOKEN: SECRET };

test('each store gets the defaults, its own options and its secrets, with paths by the folder of the file', async () => {
  const { dir, read } = folder();
  const { stores, listening } = await read(YAML, ENV);
  expect(listening).toEqual({ address: '9464' });
  const purge = '30 2 * * *';
  expect(stores).toEqual([
    {
      name: 'no',
      address: 'a.db',
      shownAddress: join(dir, 'a.db'),
      logLevel: 'info',
      collector: { rate: 100, schedules: { purge } },
    },
    {
      name: '007',
      address: `mysql://app:${SECRET}@127.0.0.1:1/b`,
      shownAddress: 'mysql://app@127.0.0.1:1/b',
      connections: 4,
      logLevel: 'info',
      collector: {
        replicas: ['mysql://monitor@127.0.0.1:2'],
        maxLag: 30_000,
        schedules: { purge, check: '0 4 * * *' },
      },
    },
    {
      name: 'c',
      address: 'postgres://app@127.0.0.1:1/c?connection_limit=7&password=p%23ss%2Fw%40rd%20%26',
      shownAddress: 'postgres://app@127.0.0.1:1/c?connection_limit=7',
      connections: 7,
      logLevel: 'debug',
      collector: { rate: 100, engineId: '1e3', schedules: { purge } },
      apiTokens: [{ token: SECRET, rights: ['publish'] }],
    },
  ]);
});

test('a file reads the same however it was saved, and as JSON', async () => {
  const { read } = folder();
  const clean = await read(YAML, ENV);
  for (const saved of [
    `\ufeff${YAML.replaceAll('\n', '\r\n')}`,
    YAML.replaceAll('\n', '\r'),
    YAML.replace('100', '100.0'),
    `---\n${YAML.replaceAll('\n', ' \t\n\n')}`,
  ])
    expect(await read(saved, ENV)).toEqual(clean);
  const json = JSON.stringify(
    { listen: 9464, rate: 5, stores: { a: { address: 'a.db', rate: null } } },
    null,
    '\t',
  );
  expect(await read(`\ufeff${json}`)).toEqual(await read('listen: 9464\nstores:\n  a: a.db'));
});

test('the command line wins over the environment, which wins over the file, and each loser is named', async () => {
  const { read } = folder();
  const { stores, listening, notes } = await read(
    'listen: 1\nschedule: "@daily"\nstores:\n  a:\n    address: a.db\n    rate: 1\n    batch-time: 1s',
    {
      SPOOLGC_LISTEN: '2',
      SPOOLGC_RATE: '2',
      SPOOLGC_JOB: 'rollup=0 1,2 * * *; check=@hourly',
      SPOOLGC_LOGLEVEL: 'warn',
      SPOOLGC_PORT: 'tcp://127.0.0.1:9464',
    },
    { listen: '3' },
  );
  expect(listening.address).toBe('3');
  expect(stores[0].collector).toEqual({
    rate: 2,
    batchTime: 1000,
    schedules: { rollup: '0 1,2 * * *', check: '@hourly' },
  });
  expect(notes).toEqual([
    'SPOOLGC_LOGLEVEL has no effect. Did you mean SPOOLGC_LOG_LEVEL?',
    '--listen overrides SPOOLGC_LISTEN.',
    '--listen overrides listen (spoolgc.yaml, line 1).',
    'SPOOLGC_JOB overrides schedule (spoolgc.yaml, line 2).',
    'SPOOLGC_RATE overrides stores.a.rate (spoolgc.yaml, line 6).',
  ]);
  await expect(read(YAML, { SPOOLGC_RATE: 'fast' })).rejects.toThrow(/^SPOOLGC_RATE must be a whole number/);
  await expect(read(YAML, { SPOOLGC_SCHEDULE: 'x' })).rejects.toThrow(/^SPOOLGC_SCHEDULE: .*cron/);
});

const SERVER = 'mysql://app@127.0.0.1:1/b';
const withLine = (line, address = 'a.db') => `stores:\n  a:\n    address: ${address}\n    ${line}\n`;

test('a mistake names its line, its key and its cause, and never a secret', async () => {
  const { read } = folder();
  for (const [content, words] of [
    [withLine('shedule: x'), /line 4: stores.a.shedule is an unknown key. Did you mean schedule\?/],
    [withLine('batchTime: 1s'), /Did you mean batch-time\?/],
    [withLine('jobs: { prge: "@daily" }'), /line 4: stores.a.jobs.prge .* Did you mean purge\?/],
    [withLine('listen: 1'), /line 4: stores.a.listen is for the whole daemon/],
    [withLine('rate: [1]'), /line 4: stores.a.rate must be a single value, not a list/],
    [withLine('rate:'), /line 4: stores.a.rate has no value/],
    [withLine('rate: 1e3'), /line 4: stores.a.rate must be a whole number, not "1e3"/],
    [withLine('batch-time: 250'), /line 4: stores.a.batch-time must be a duration with a unit/],
    [withLine('volume: no'), /line 4: stores.a.volume is not a switch/],
    [withLine('fill: 80%'), /line 4: stores.a.fill needs volume/],
    [withLine('address: b.db'), /line 4: stores.a.address is given twice, first at .*line 3/],
    [withLine('schedule: "61 * * * *"'), /line 4: stores.a.schedule: .*cron expression/],
    [withLine('schedule: */10 * * * *'), /line 4: schedule: .*starts with \*.* single quotes/],
    [withLine('schedule: @daily'), /line 4: schedule: .*starts with @/],
    [withLine('schedule: ‘@daily’'), /line 4: stores.a.schedule is in typographic quotes/],
    [withLine('schedule: "@daily"\n    jobs: { rollup: "@daily" }'), /line 5: .*rollup sets the same as/],
    [withLine('engine-id: ${NOPE}'), /line 4: stores.a.engine-id needs the variable NOPE, which is not set/],
    [withLine('engine-id: ${EMPTY}'), /variable EMPTY, which is empty/],
    [withLine('engine-id: $HOST'), /without braces/],
    [withLine('replicas: [${A}]'), /line 4: replicas: A variable inside/],
    [withLine(`replicas: ${SERVER}`), /line 4: stores.a.replicas has no effect on a, which is a SQLite/],
    [withLine('connections: 2'), /line 4: stores.a.connections has no effect/],
    [withLine(`password: ${SECRET}`), /line 4: stores.a.password has no effect/],
    [withLine('password-file: nope', SERVER), /line 4: stores.a.password-file: .*"nope" cannot be read/],
    [withLine(`password: *${SECRET}`, SERVER), /line 4: stores.a.password starts with \*/],
    [withLine(`password: !${SECRET}`, SERVER), /line 4: password: .*starts with !/],
    [withLine(`password: "${SECRET}\\q"`, SERVER), /line 4: password: A backslash/],
    [withLine(`password: #${SECRET}`, SERVER), /line 4: stores.a.password has no value/],
    [withLine(`password:${SECRET}`, SERVER), /line 4/],
    [withLine('password: x', `mysql://app:${SECRET}@127.0.0.1:1/b`), /line 4: .*more than one password/],
    [withLine(`api-token: ${SECRET}`), /line 4: stores.a.api-token needs listen/],
    [`listen: 1\n${withLine('api-token: hunter2')}`, /line 5: stores.a.api-token.* 16/],
    [`listen: 1\n${withLine(`api-token: ${SECRET} ${SECRET}`)}`, /line 5: stores.a.api-token.*publish/],
    [withLine('', `mysq://app:${SECRET}@127.0.0.1:1/b`), /line 3: stores.a.address: .*looks like a URL/],
    [`stores:\n  a: { password:${SECRET} }`, /line 2: stores.a has a key that is not a name/],
    ['stores:\n\ta: a.db', /line 2: a: The line is indented with a tab/],
    ['stores:\n\u00a0\u00a0a: a.db', /line 2: .*no-break/],
    ['stores:\n  - a.db', /line 1: stores must be names.* not a list/],
    ['stores:\n  a b: a.db', /line 2: stores.a b cannot be the name of a store/],
    ['stores:\n  a: a.db\n  a: b.db', /line 3: stores.a is given twice/],
    ['stores:\n  a: a.db\n  b: ./link.db', /line 3: stores.b is the same store as stores.a .*line 2/],
    [`stores:\n  a: ${SERVER}\n  b: mariadb://app:${SECRET}@127.0.0.1:1/b`, /line 3: .*same store/],
    ['stores:\n  a: a.db\n---\nrate: 1', /line 3: A second document/],
    ['max-lag: 1s\nstores:\n  a: a.db', /line 1: max-lag needs replicas/],
    ['listen: 0.0.0.0:1\nstores:\n  a: a.db', /line 1: listen: .*needs a token/],
    ['{\n  // the stores\n  "stores": { "a": "a.db" }\n}', /line 2: .*comments/],
    ['{\n  "rate": 1\n  "stores": { "a": "a.db" }\n}', /line [23]: /],
    ['```yaml\nrate: 1\n```', /line 1: .*Markdown/],
    ['rate: 1', /lists no store/],
    ['# nothing\n', /is empty/],
    [Buffer.from(`\ufeff${withLine('')}`, 'utf16le'), /is not UTF-8 text.* not as UTF-16/],
  ]) {
    const error = await read(content, { EMPTY: '' }).catch((thrown) => thrown);
    const said = `${error.message} ${error.hint}`;
    expect.soft(said, String(content)).toMatch(words);
    expect.soft(said).not.toContain('hunter2');
    expect.soft(error.exitCode, said).toBe(2);
  }
});
