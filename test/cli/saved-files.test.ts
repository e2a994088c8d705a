import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { expect, test } from 'vitest';
import { tempDir } from '../support/temp-dir.js';
import { linesOf, storeWithCli } from './support.js';

test('a delivery that fails half way leaves the file of an earlier one whole, and no other', async () => {
  const { store, db, cli } = await storeWithCli();
  const body = randomBytes(3_000_000);
  await store.publish('t', { body });
  const folder = tempDir();
  const receive = ['receive', 'a', '--out', folder, '--lease', '1ms'];
  const [path] = linesOf(await cli(receive));

  await db.query('DELETE FROM spoolgc_parts WHERE fragment_no = 10');
  expect(await cli(receive)).toMatchObject({ code: 1, stdout: '' });
  expect(readdirSync(folder)).toEqual([basename(path)]);
  expect(readFileSync(path).equals(body)).toBe(true);
});

test('parts whose names come out the same get a file each', async () => {
  const { store, cli } = await storeWithCli();
  const parts = ['a/b', 'a:b', 'A_B'].map((name) => ({ name, data: name }));
  await store.publish('t', { body: 'body', properties: { filename: 'a_b' }, parts });
  const paths = linesOf(await cli(['receive', 'a', '--out', tempDir()]));
  expect(paths.map((path) => readFileSync(path, 'utf8'))).toEqual(['body', 'a/b', 'a:b', 'A_B']);
});
