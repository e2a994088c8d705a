// Runs drizzle-kit with the settings that docs/orms.md gives.
import { execFile } from 'node:child_process';
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { schemaToolWarnings } from '../../src/engines/schema-tools.js';
import { openStore } from '../../src/index.js';
import { consumeAll } from '../support/consume.js';
import { engines, freshStore, mysql, postgres, sqlite } from '../support/engines.js';
import { tempDir } from '../support/temp-dir.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const MANUAL = readFileSync(join(ROOT, 'docs/orms.md'), 'utf8');
const [FILTERED, SEQUENCES] = [...MANUAL.split('### drizzle-kit')[1].matchAll(/```js\n(.*?)```/gs)].map(
  ([, code]) => code,
);
const UNFILTERED = FILTERED.replace(/tablesFilter.*/, '');

const DIALECTS = {
  sqlite: ['sqlite', 'sqlite', 'integer'],
  mysql: ['mysql', 'mysql', 'int'],
  postgres: ['postgresql', 'pg', 'integer'],
};

/** Pushes a schema that has one table, `orders`. */
async function push(engine, db, config, declarations = '') {
  const [cwd, [dialect, core, integer]] = [tempDir(), DIALECTS[engine.name]];
  symlinkSync(join(ROOT, 'node_modules'), join(cwd, 'node_modules'));
  writeFileSync(join(cwd, 'drizzle.config.js'), config.replace('mysql', dialect));
  writeFileSync(
    join(cwd, 'schema.js'),
    `import { ${core}Table, ${integer} } from 'drizzle-orm/${core}-core';
     export const orders = ${core}Table('orders', { id: ${integer}('id') });\n${declarations}`,
  );
  const args = ['node_modules/drizzle-kit/bin.cjs', 'push', '--force'];
  return promisify(execFile)(process.execPath, args, { cwd, env: { DATABASE_URL: db.address } });
}

test.each([
  ['on sqlite', sqlite, '', FILTERED, ''],
  ['on mysql', mysql, '', FILTERED, ''],
  ['in the schema public', postgres, '', FILTERED, SEQUENCES],
  ['in a schema of its own', postgres, '?schema=spoolgc', UNFILTERED, ''],
])('drizzle-kit push leaves a store %s alone', async (_, engine, query, config, declarations) => {
  const db = await engine.create();
  const store = await openStore(db.address + query, { migrate: true });
  onTestFinished(() => store.close());
  await store.subscribe('billing', { topic: 'orders' });
  await store.publish('orders', { body: 'kept' });

  // It can fail with status 0.
  expect((await push(engine, db, config, declarations)).stdout).toContain('Changes applied');

  expect(await db.query('SELECT id FROM orders')).toEqual([]);
  expect(await consumeAll(store, 'billing')).toEqual(['kept']);
  expect((await store.check()).findings).toEqual([]);
});

test.each(engines)("on $name, a schema tool's config or table earns a warning", async (engine) => {
  const [{ store, db }, folder] = [await freshStore(engine), tempDir()];
  const warnings = (of = store) => schemaToolWarnings(of.context.db, folder);
  expect(await warnings()).toEqual([]);

  writeFileSync(join(folder, 'drizzle.config.ts'), '');
  await db.query('CREATE TABLE _prisma_migrations (id INTEGER PRIMARY KEY)');

  expect(await warnings()).toEqual([
    expect.stringMatching(engine === postgres ? /drizzle-kit.*schema=spoolgc/ : /drizzle-kit.*tablesFilter/),
    expect.stringContaining('prisma db push'),
  ]);
  if (engine !== postgres) return;
  const apart = await openStore(`${db.address}?schema=spoolgc`, { migrate: true });
  onTestFinished(() => apart.close());
  expect(await warnings(apart)).toEqual([]);
});
