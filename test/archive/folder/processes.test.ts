import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { createFolder, openFolder } from '../../../src/archive/folder/index.js';
import { tempDir } from '../../support/temp-dir.js';
import { all, ARCHIVE, filesIn, flip, folderWith, idOf, message, noise, numbersIn, part } from './support.js';

const CHILD = fileURLToPath(new URL('child.mjs', import.meta.url));

function run(args: unknown[], wrapper: string[] = []) {
  const [program, ...rest] = [...wrapper, process.execPath, CHILD, ...args.map(String)];
  return JSON.parse(execFileSync(program, rest, { encoding: 'utf8' }));
}

test('a kill before any rename or deletion loses nothing and leaves no damage, and the next run tidies up', async () => {
  const start = await folderWith();
  await start.write([[message(1, { createdAt: 0 })]], { now: 0 });
  await start.write([[message(2)]]);
  const states = new Set();
  for (let step = 1, isKilled = true; isKilled; step++) {
    const path = tempDir();
    cpSync(start.path, path, { recursive: true });
    const { signal, stdout } = spawnSync(process.execPath, [CHILD, 'kill', path, `${step}`], {
      encoding: 'utf8',
    });
    isKilled = signal === 'SIGKILL';

    const folder = await openFolder(path);
    expect((await folder.verify()).problems).toEqual([]);
    const numbers = await numbersIn(folder);
    states.add(numbers.join());
    if (stdout.includes('written')) expect(numbers).toContain(3);

    await folder.write([[message(3)]]);
    await folder.expire(1000);
    expect(await numbersIn(folder)).toEqual([2, 3]);
    expect(readdirSync(join(path, 'unfinished'))).toEqual([]);
    expect(readdirSync(join(path, 'segments/000000'))).toHaveLength((await all(folder.list())).length);
  }
  expect([...states]).toEqual(['1,2', '1,2,3', '2,3']);
});

test('a limit on the size of files is named, and nothing is published', async () => {
  const folder = await folderWith([1]);
  const before = filesIn(folder.path);
  // In a line, and in a file of its own.
  for (const bytes of [100_000, 400_000]) {
    expect(run(['write', folder.path, bytes], ['prlimit', '--fsize=50000'])).toEqual({
      code: 'ARCHIVE_UNAVAILABLE',
      message: expect.stringMatching(/^Cannot write .*larger than is allowed \(EFBIG\)/),
    });
    expect(filesIn(folder.path)).toEqual(before);
  }
});

/** Mounting takes a privilege that not every machine grants. The limit on file sizes is tested everywhere. */
function canMount(path: string): boolean {
  return spawnSync('mount', ['-t', 'tmpfs', '-o', 'size=256k', 'tmpfs', path]).status === 0;
}

test('a full disk is named wherever it is met, publishes nothing, and lets segments expire', async (context) => {
  const path = tempDir();
  context.skip(!canMount(path), 'This user cannot mount a tmpfs.');
  try {
    const folder = await createFolder(path, ARCHIVE);
    await folder.write([[message(1)]]);
    const [filler, before] = [join(path, '.filler'), filesIn(path)];
    const fill = () => expect(() => writeFileSync(filler, Buffer.alloc(1e6))).toThrow(/ENOSPC/);
    fill();
    const room = readFileSync(filler).length;
    const next = message(2, { parts: [part('body', noise(5000), { key: 'k' })] });
    const failedAt = new Set();
    for (let free = 0; ; free += 4096) {
      writeFileSync(filler, Buffer.alloc(room - free));
      const error = await folder.write([[next]]).then(
        () => undefined,
        (error) => error,
      );
      if (!error) break;
      expect(error).toMatchObject({
        code: 'ARCHIVE_UNAVAILABLE',
        message: expect.stringContaining('the disk is full (ENOSPC)'),
      });
      failedAt.add(/([^/]+): the disk/.exec(error.message)[1]);
      expect(filesIn(path)).toEqual(['.filler', ...before]);
    }
    expect(failedAt.size).toBe(5);
    expect(await numbersIn(folder)).toEqual([1, 2]);
    fill();
    expect(await folder.expire(Infinity)).toMatchObject({ segments: 2 });
    expect((await folder.verify()).ok).toBe(true);
  } finally {
    execFileSync('umount', [path]);
  }
});

test('a folder that may not be written is named', () => {
  const parent = tempDir();
  chmodSync(parent, 0o555);
  expect(run(['unprivileged', join(parent, 'archive')])).toEqual({
    code: 'ARCHIVE_UNAVAILABLE',
    message: `Cannot create ${parent}/archive: permission is denied (EACCES).`,
  });
});

test('finding an id opens one segment though ranges overlap, and passes over full groups', async () => {
  const folder = await folderWith();
  // As if 996 segments had come and gone.
  await folder.write([[message(0, { createdAt: 0 })]], { lastSegment: 995, now: 0 });
  await folder.expire(1);
  for (const numbers of [[1], [2], [3], [10, 19], [11, 15, 18], [12, 17]])
    await folder.write([numbers.map((n) => message(n))]);

  const { text, opened } = run(['opened', folder.path, 15]);
  expect(text).toBe('body 15');
  expect(opened.filter((file) => file.endsWith('.gz'))).toEqual([
    'segments/000001/000001001/messages.jsonl.gz',
  ]);
  expect(opened.filter((file) => file.startsWith('segments/000000/'))).toEqual([
    'segments/000000/summary.json',
  ]);
  expect(await numbersIn(folder, { ids: [idOf(3), idOf(1)] })).toEqual([1, 3]);

  flip(join(folder.path, 'segments/000000/summary.json'), 900);
  expect((await folder.verify()).problems).toMatchObject([{ file: 'segments/000000/summary.json' }]);
  expect((await folder.get(idOf(2))).segment).toBe(998);
  await folder.expire(Infinity);
  expect(readdirSync(join(folder.path, 'segments'))).toEqual(['000001']);
});

test('a message larger than the memory that it may take is written and read', async () => {
  const { bytes, peakBytes } = run(['memory', (await folderWith()).path, 210]);
  expect(bytes).toBe(260e6);
  expect(peakBytes).toBeLessThan(200e6);
});
