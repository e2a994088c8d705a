import {
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { createFolder, openFolder, readMarker, SEGMENT_MESSAGES } from '../../../src/archive/folder/index.js';
import { tempDir } from '../../support/temp-dir.js';
import {
  all,
  ARCHIVE,
  filesIn,
  folderWith,
  idOf,
  inSegment,
  message,
  noise,
  numbersIn,
  part,
  range,
  START,
} from './support.js';

const failure = (code: string, words: RegExp) => ({ code, message: expect.stringMatching(words) });

describe("an archive's folder", () => {
  test('belongs to one archive, also when two ask at once', async () => {
    const path = join(tempDir(), 'a/b');
    expect(await readMarker(path)).toBeUndefined();
    await expect(openFolder(path)).rejects.toMatchObject(failure('ARCHIVE_UNAVAILABLE', /is missing/));
    const tries = await Promise.allSettled(['x', 'y'].map((id) => createFolder(path, { id, name: id })));
    expect(tries.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);

    const { id } = await readMarker(path);
    expect((await createFolder(path, { id, name: id })).marker.id).toBe(id);
    await expect(createFolder(path, ARCHIVE)).rejects.toMatchObject(
      failure('INVALID_ARGUMENT', /another archive/),
    );
    await expect(openFolder(path, ARCHIVE)).rejects.toMatchObject(
      failure('ARCHIVE_UNAVAILABLE', /another archive/),
    );
    expect(readdirSync(path)).toEqual(['archive.json']);
  });

  test("may be a new volume, but not a folder with someone's files", async () => {
    const [volume, used] = [tempDir(), tempDir()];
    mkdirSync(join(volume, 'lost+found'));
    expect((await createFolder(volume, ARCHIVE)).marker).toMatchObject(ARCHIVE);
    writeFileSync(join(used, 'notes.txt'), '');
    await expect(createFolder(used, ARCHIVE)).rejects.toMatchObject(failure('INVALID_ARGUMENT', /notes.txt/));
    await expect(createFolder(join(used, 'notes.txt/a'), ARCHIVE)).rejects.toThrow(/ENOTDIR/);
  });

  test('is private, and has no name from a message', async () => {
    const parts = [part('body', ''), part('../../evil', noise(300_000), { key: '../evil' })];
    const folder = await folderWith([message(1, { topic: '../evil', parts })]);
    for (const name of ['', ...(readdirSync(folder.path, { recursive: true }) as string[])]) {
      const stats = statSync(join(folder.path, name));
      expect([name, stats.mode & 0o777]).toEqual([name, stats.isFile() ? 0o600 : 0o700]);
    }
    expect(filesIn(join(folder.path, '..')).join()).not.toContain('evil');
  });
});

describe('writing a segment', () => {
  test('keeps every field and every byte', async () => {
    const contents = [
      '',
      Buffer.from(range(0, 127)),
      Buffer.from(range(0, 255)),
      '\ufeffgrüß \u2028 😀 "\\',
      Buffer.from([0xed, 0xa0, 0x80]),
      Buffer.alloc(256 * 1024),
      noise(256 * 1024 + 1),
      ...range(1, 5).map((n) => noise(250_000, `${n}`)),
    ];
    const parts = contents.map((data, n) =>
      part(n ? `"\n${n}` : 'body', data, { contentType: n % 2 ? 'a/"b"' : undefined }),
    );
    const streamed = parts.map((one) => ({
      ...one,
      data: async function* () {
        yield* [one.data.subarray(0, 2), one.data.subarray(2)];
      },
    }));
    const fields = {
      topic: 'dök"\\',
      orderingKey: 'k\n',
      properties: '{\n"a": {"b": [1.5, null, "\\n"]},\r\n"__proto__": 1}',
    };
    const folder = await folderWith();
    const segment = await folder.write(
      [[message(2, { ...fields, parts })], [], [message(1, { ...fields, parts: streamed }), message(2)]],
      { now: 5 },
    );

    const found = await all((await openFolder(folder.path)).find());
    expect(found).toHaveLength(2);
    for (const { message: got, archivedAt } of found) {
      expect(got).toMatchObject({ topic: fields.topic, orderingKey: 'k\n' });
      expect([JSON.stringify(got.properties), archivedAt]).toEqual([
        '{"a":{"b":[1.5,null,"\\n"]},"__proto__":1}',
        new Date(5),
      ]);
      expect(got.parts.map(({ name, contentType, size }) => [name, contentType, size])).toEqual(
        parts.map(({ name, contentType, size }) => [name, contentType, size]),
      );
      for (const [n, { data }] of parts.entries())
        expect(data.equals(await got.parts[n].bytes()), `part ${n}`).toBe(true);
    }
    expect(found[0].message.publishedAt).toEqual(new Date(START + 2000));
    const stored = filesIn(inSegment(folder, 1)).filter((name) => name !== 'manifest.json');
    expect(segment).toMatchObject({
      number: 1,
      messages: 2,
      bytes: 2 * found[0].message.size,
      storedBytes: stored.reduce((sum, name) => sum + statSync(inSegment(folder, 1, name)).size, 0),
      firstId: found[1].message.id,
      lastId: found[0].message.id,
      oldest: new Date(START + 1000),
      newest: new Date(START + 2000),
    });
    expect(await all(folder.list())).toEqual([segment]);
  });

  test('stores an attachment once, and reads it once if it has a key', async () => {
    const data = noise(300_000);
    let reads = 0;
    const scan = (key) => part('scan', data, { key, data: () => (reads++, [data]) });
    const folder = await folderWith(
      ['k', 'k', 'k', undefined].map((key, n) => message(n, { parts: [part('body', ''), scan(key)] })),
    );
    expect(reads).toBe(2);
    expect(readdirSync(inSegment(folder, 1, 'parts'))).toHaveLength(1);
    for (const n of range(0, 3))
      expect(data.equals(await (await folder.get(idOf(n))).message.part('scan').bytes())).toBe(true);
  });

  test('leaves nothing if there is no message, or one is unfit, or the caller fails or stops', async () => {
    const folder = await folderWith();
    expect(await folder.write([[]])).toBeUndefined();
    for (const size of [2, 4, 300_000])
      await expect(
        folder.write([[message(1, { parts: [part('body', 'abc', { size })] })]]),
      ).rejects.toMatchObject({ code: 'MESSAGE_DAMAGED' });
    await expect(folder.write([[message(1, { properties: '{' })]])).rejects.toThrow(/not JSON/);

    const own = Object.assign(new Error('its own'), { code: 'ENOSPC' });
    const data = function* () {
      yield noise(10);
      throw own;
    };
    await expect(
      folder.write([[message(1), message(2, { parts: [part('body', '', { size: 1e6, data })] })]]),
    ).rejects.toBe(own);
    const small = message(0, { properties: '{}', parts: [] });
    const tooMany = range(0, SEGMENT_MESSAGES).map((n) => ({ ...small, id: idOf(n) }));
    await expect(folder.write([tooMany])).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
    expect(filesIn(folder.path)).toEqual(['archive.json']);
  });

  test('writes nothing below a mount that is gone, or goes meanwhile', async () => {
    const folder = await folderWith([1]);
    function* unmounting() {
      yield [message(2)];
      renameSync(folder.path, `${folder.path}-away`);
      mkdirSync(folder.path);
    }
    for (const call of [
      () => folder.write(unmounting()),
      () => folder.write([[message(2)]]),
      () => folder.expire(Infinity),
    ])
      await expect(call()).rejects.toMatchObject(
        failure('ARCHIVE_UNAVAILABLE', /marker, archive.json, is missing/),
      );
    expect(readdirSync(folder.path)).toEqual([]);
    expect(await (await openFolder(`${folder.path}-away`)).verify()).toMatchObject({ ok: true, segments: 1 });
  });

  test('gives writers that run at once a number each', async () => {
    const folder = await folderWith();
    const segments = await Promise.all(range(1, 6).map((n) => folder.write([[message(n)]])));
    expect(segments.map(({ number }) => number).sort()).toEqual(range(1, 6));
    expect((await numbersIn(folder)).sort()).toEqual(range(1, 6));
    expect(await folder.verify()).toMatchObject({ ok: true, segments: 6 });
    expect(readdirSync(join(folder.path, 'marks'))).toEqual(['newest-000000006.json']);
  });

  test("removes another host's leftovers only once they are silent, and a writer taken for dead fails", async () => {
    const folder = await folderWith([1]);
    const unfinished = join(folder.path, 'unfinished');
    const other = `00000000-1-${'0'.repeat(16)}`;
    mkdirSync(join(unfinished, other));
    writeFileSync(join(folder.path, `.archive.json.${'0'.repeat(16)}`), '');
    async function* stalling() {
      yield [message(2)];
      await folder.expire(0);
      expect(readdirSync(unfinished)).toHaveLength(2);
      for (const name of readdirSync(unfinished)) utimesSync(join(unfinished, name), 0, 0);
      await folder.write([[message(3)]]);
    }
    await expect(folder.write(stalling())).rejects.toMatchObject({ code: 'ARCHIVE_UNAVAILABLE' });
    expect(readdirSync(unfinished)).toEqual([]);
    expect(await numbersIn(folder)).toEqual([1, 3]);
    expect(readdirSync(folder.path)).toEqual(['archive.json', 'marks', 'segments', 'unfinished']);
  });

  test('fails if what it reads back is not what it wrote', async () => {
    const folder = await folderWith();
    function* spoiling() {
      yield [message(1)];
      const path = join(
        folder.path,
        filesIn(folder.path).find((name) => name.endsWith('.gz')),
      );
      writeFileSync(path, Buffer.concat([readFileSync(path), noise(5000)]));
    }
    await expect(folder.write(spoiling())).rejects.toMatchObject(
      failure('ARCHIVE_UNAVAILABLE', /did not read back.*messages.jsonl.gz/),
    );
    expect(filesIn(folder.path)).toEqual(['archive.json']);
  });
});

describe('expiry', () => {
  test('deletes whole segments that are old, which then are not missing', async () => {
    const folder = await folderWith();
    const times = [10, 20, 30, 40].map((seconds) => START + 1000 * seconds);
    const written = [];
    // The third was written by a clock that was far behind.
    for (const [n, now] of [
      [1, times[0]],
      [2, times[1]],
      [30, 0],
      [4, times[3]],
    ])
      written.push(await folder.write([[message(n)]], { now }));

    expect(await folder.expire(times[0])).toMatchObject({ segments: 0, through: 0 });
    const storedBytes = written[0].storedBytes + written[1].storedBytes;
    expect(await folder.expire(times[2])).toEqual({ segments: 2, messages: 2, storedBytes, through: 2 });
    expect(readdirSync(join(folder.path, 'segments/000000'))).toEqual(['000000003', '000000004']);
    expect([await numbersIn(folder), await folder.get(idOf(1))]).toEqual([[30, 4], undefined]);

    const twice = await Promise.all([folder.expire(Infinity), folder.expire(Infinity)]);
    expect(twice[0].segments + twice[1].segments).toBe(2);
    expect(await folder.verify({ lastSegment: 4 })).toMatchObject({ ok: true, segments: 0 });
    expect((await folder.write([[message(5)]])).number).toBe(5);
    expect(await folder.extent()).toEqual({ first: 5, last: 5 });
  });

  test('is no damage to a reader that has begun', async () => {
    const folder = await folderWith([1], [2], [3]);
    const reader = folder.find();
    await reader.next();
    await folder.expire(Infinity);
    expect(await all(reader)).toEqual([]);
  });

  test('is not set off by a mark that is not sound', async () => {
    const folder = await folderWith([1], [2]);
    writeFileSync(join(folder.path, 'marks/expired-000000002.json'), '{}');
    expect(await folder.expire(0)).toMatchObject({ through: 0 });
    expect(await numbersIn(folder)).toEqual([1, 2]);
    expect((await folder.verify()).problems).toMatchObject([{ file: 'marks/expired-000000002.json' }]);
  });
});
