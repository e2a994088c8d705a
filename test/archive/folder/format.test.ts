import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { formatId } from '../../../src/core/ids.js';
import { tempDir } from '../../support/temp-dir.js';
import { filesIn, flip, folderWith, idOf, inSegment, message, noise, part } from './support.js';

const page = readFileSync(new URL('../../../docs/archive-format.md', import.meta.url), 'utf8');
const [READ, PART, VERIFY] = Array.from(page.matchAll(/```sh\n(.*?)```/gs), ([, script]) => script);

/** A shell in the folder that has these programs and no others. zcat is a script that calls gzip. */
function shellWith(cwd: string, ...others: string[]) {
  const PATH = tempDir();
  for (const program of ['zcat', 'gzip', 'jq', 'sha256sum', ...others])
    symlinkSync(
      execFileSync('sh', ['-c', `command -v ${program}`], { encoding: 'utf8' }).trim(),
      join(PATH, program),
    );
  return (script: string) => spawnSync('/bin/sh', ['-c', script], { cwd, env: { PATH } });
}

test("the manual's commands read messages and the exact bytes of their parts", async () => {
  const parts = [
    part('body', 'grüß\0 "dich"\\n\n\n'),
    part('stamp', noise(50)),
    part('scan.pdf', noise(300_000)),
  ];
  const filler = [3, 4, 5, 6, 7].map((n) => message(n, { parts: [part('body', 'x'.repeat(250_000))] }));
  const properties = '{"region":"eu"}';
  const { path } = await folderWith(
    [message(1, { properties })],
    [...filler, message(2, { properties, parts })],
  );
  const [first, second] = [1, 2].map((n) => formatId(idOf(n)));

  const lines = shellWith(path)(READ).stdout.toString().trim().split('\n');
  expect(lines.map((line) => JSON.parse(line))).toEqual([
    { id: first, body: 'body 1' },
    { id: second, body: parts[0].data.toString() },
  ]);
  const shell = shellWith(path, 'cat', 'base64');
  const { stdout } = shell(PART + parts.map(({ name }) => `part ${second} ${name}`).join('\n'));
  expect(stdout.equals(Buffer.concat(parts.map(({ data }) => data)))).toBe(true);
  expect(shell(`${PART}part ${first} other`).status).toBe(1);
});

test("the manual's script passes a sound archive, and finds a flipped bit and a missing segment", async () => {
  const folder = await folderWith();
  await folder.write([[message(1, { createdAt: 0 })]], { now: 0 });
  await folder.write([[message(2, { parts: [part('body', 'shared', { key: 'k' })] })]]);
  await folder.expire(1);
  const shell = shellWith(folder.path);
  const { stdout, stderr, status } = shell(VERIFY);
  expect([`${stdout}`, `${stderr}`, status]).toEqual(['The archive is sound.\n', '', 0]);

  for (const file of filesIn(folder.path).filter((name) => /archive|manifest|SUMS|parts/.test(name))) {
    flip(join(folder.path, file), 33);
    expect(shell(VERIFY).status, file).toBe(1);
    flip(join(folder.path, file), 33);
  }
  renameSync(inSegment(folder, 2), join(tempDir(), 'away'));
  expect(`${shell(VERIFY).stderr}`).toContain('Damaged or missing: segments/000000/000000002');
});
