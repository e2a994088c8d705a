import Sqlite from 'better-sqlite3';
import { expect, onTestFinished, test } from 'vitest';
import { openStore } from '../../../src/index.js';
import { freshStore, sqlite } from '../../support/engines.js';

test('a backup made by VACUUM INTO is in WAL mode again, so a reader blocks no publisher', async () => {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('a', { topic: 't' });
  const path = `${db.address}.backup`;
  await db.query('VACUUM INTO ?', [path]);

  const restored = await openStore(path);
  onTestFinished(() => restored.close());
  const reader = new Sqlite(path);
  onTestFinished(() => void reader.close());
  reader.exec('BEGIN; SELECT * FROM spoolgc_spool');
  expect(reader.pragma('journal_mode', { simple: true })).toBe('wal');
  expect(await restored.publish('t', { body: 'x' })).toMatchObject({ stored: true });
});
