// The package as it ships, in an application of its own, under the real bundlers and the real Jest.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { afterAll, beforeAll, expect, inject, onTestFinished, test } from 'vitest';
import webpack from 'webpack';
import { mysql, postgres, sqlite } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';
import { installApplication, linkPackages, manifest, MODULES, node } from './installed.js';

const TOUR = {
  checked: ['accepted', 'INVALID_MESSAGE', 'INVALID_MESSAGE', 'accepted', 'INVALID_MESSAGE'],
  position: 'position 3',
  body: 'hello',
  purged: 1,
  findings: [],
  statuses: [200, 200, 200, 200, 200],
  version: manifest.version,
};

let app: string;
let remove: () => void;
beforeAll(async () => void ({ app, remove } = await installApplication()));
afterAll(() => remove());

const addressesOn = (...engines) =>
  Promise.all(engines.map(async (engine) => (await engine.create()).address));

function installForTest(...names: string[]) {
  linkPackages(app, names);
  onTestFinished(() => names.forEach((name) => rmSync(join(app, 'node_modules', name))));
}

/** Each gives the errors and warnings. */
const BUNDLERS = {
  async esbuild(entry, outfile, format, minify) {
    const options = { bundle: true, platform: 'node', logLevel: 'silent' } as const;
    const { warnings } = await build({ ...options, entryPoints: [entry], outfile, format, minify });
    return warnings.map(({ text }) => text);
  },
  async webpack(entry, outfile, format, minify) {
    const module = format === 'esm';
    const stats = await new Promise<webpack.Stats>((resolve, reject) =>
      webpack(
        {
          context: app,
          entry,
          target: 'node',
          // pg's own optional binding.
          externals: { 'pg-native': 'commonjs pg-native' },
          mode: 'production',
          // Its minifier takes longer than all the tests here, so it runs only with SPOOLGC_TEST_MINIFY=1.
          optimization: { minimize: minify },
          output: { path: join(outfile, '..'), filename: `main.${module ? 'mjs' : 'cjs'}`, module },
          experiments: { outputModule: module },
        },
        (error, stats) => (error ? reject(error) : resolve(stats!)),
      ),
    );
    const { errors = [], warnings = [] } = stats.toJson({ all: false, errors: true, warnings: true });
    return [...errors, ...warnings].map(
      ({ moduleName, message }) => `${moduleName}: ${message.slice(0, 200)}`,
    );
  },
};

/** Into a folder that has no node_modules. */
async function bundle(bundler, entry, format) {
  const folder = tempDir();
  const program = join(folder, format === 'esm' ? 'main.mjs' : 'main.cjs');
  const minify = bundler === 'esbuild' || process.env.SPOOLGC_TEST_MINIFY === '1';
  expect(await BUNDLERS[bundler](join(app, entry), program, format, minify)).toEqual([]);
  return { folder, program };
}

async function toursOf(program: string, addresses: string[]) {
  const { stdout, stderr } = await node([program, ...addresses], tempDir());
  // A server's user may lack a right, which the collector logs.
  expect(stderr.replace(/^\{"level":40.*\n/gm, '')).toBe('');
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

test.each([
  ['esbuild', 'esm', 'without'],
  ['esbuild', 'cjs', 'with'],
  ['webpack', 'esm', 'without'],
  ['webpack', 'cjs', 'with'],
])(
  'a bundle by %s as %s, %s OpenTelemetry, needs the binding only for a file',
  async (bundler, format, traced) => {
    const isTraced = traced === 'with';
    if (isTraced) installForTest('@opentelemetry/api', '@opentelemetry/sdk-trace-node');
    const { folder, program } = await bundle(bundler, isTraced ? 'traced.mjs' : 'main.mjs', format);
    const tour = isTraced ? ['send orders', TOUR] : [TOUR];
    const [file, ...servers] = await addressesOn(sqlite, mysql, postgres);
    const cure = expect.stringContaining('npm install better-sqlite3');
    expect(await toursOf(program, [file, ...servers])).toEqual([cure, ...tour, ...tour]);
    linkPackages(folder, ['better-sqlite3']);
    expect(await toursOf(program, [file])).toEqual(tour);
  },
);

test('Node gives import and require one copy, which loads a library only when it is needed', async () => {
  installForTest('better-sqlite3');
  const script = `
    const loaded = () => ['ajv', 'better-sqlite3', 'fastify', 'mysql2', 'node-cron', 'pg', 'pino', 'saxes'].filter(
      (name) => Object.keys(require.cache).some((path) => path.includes('/node_modules/' + name + '/')));
    import('spoolgc').then(async ({ openStore }) => {
      const seen = [openStore === require('spoolgc').openStore, loaded()];
      const store = await openStore(process.argv[1], { migrate: true });
      seen.push(loaded());
      store.startCollector();
      console.log(JSON.stringify([...seen, loaded()]));
      await store.close();
    });`;
  const { stdout } = await node(['--eval', script, join(tempDir(), 'store.db')], app);
  expect(JSON.parse(stdout)).toEqual([true, [], ['better-sqlite3'], ['better-sqlite3', 'pino']]);
});

test("where there are two copies, each knows the other's errors", async () => {
  const script = `
    const one = require('spoolgc');
    import('spoolgc').then((other) => {
      class Own extends other.PermanentFailure {}
      const [failure, error] = [new one.PermanentFailure(), new one.SpoolgcError()];
      console.log(one.openStore === other.openStore, failure instanceof other.PermanentFailure,
        error instanceof other.SpoolgcError, error instanceof other.PermanentFailure, failure instanceof Own);
    });`;
  const { stdout } = await node(['--no-experimental-require-module', '--eval', script], app);
  expect(stdout).toBe('false true true false false\n');
});

test('Jest uses a store on each engine, with no settings', async () => {
  installForTest('better-sqlite3');
  const GIVEN = JSON.stringify({
    addresses: await addressesOn(sqlite, mysql, postgres),
    servers: [{}, { server: inject('mysqlServer') }, { server: (await postgres.create()).address }],
    expected: TOUR,
  });
  const args = ['--testTimeout=60000', `--cacheDirectory=${tempDir()}`];
  const { stderr } = await node([join(MODULES, 'jest/bin/jest.js'), ...args], app, {
    GIVEN,
    FORCE_COLOR: '0',
  });
  expect(stderr).toMatch(/Tests: +7 passed, 7 total/);
});

test('CommonJS and ES modules get the same types', async () => {
  const options = '--noEmit --strict --skipLibCheck --types node --target es2023 --module node16'.split(' ');
  const { stdout } = await node([join(MODULES, 'typescript/bin/tsc'), ...options, 'typed.mts'], app);
  expect(stdout).toBe('');
});
