import { cpSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { openFolder } from '../../../src/archive/folder/index.js';
import { checkFilter } from '../../../src/store/filter.js';
import { seed } from '../../support/seed.js';
import {
  all,
  filesIn,
  flip,
  folderWith,
  idOf,
  inSegment,
  message,
  noise,
  numberOf,
  numbersIn,
  part,
  range,
  START,
} from './support.js';

const withScan = (n: number, data = noise(100, `${n}`)) =>
  message(n, { parts: [part('body', `body ${n}`), part('scan', data, { key: `${n}` })] });
const scanFile = (folder, segment: number) =>
  inSegment(
    folder,
    segment,
    filesIn(inSegment(folder, segment)).find((name) => name.startsWith('parts/')),
  );

describe('finding', () => {
  test('selects by id, time, topic and properties, and gives each message once, also in pages', async () => {
    const doc = message(6, { topic: 'doc.signed' });
    const folder = await folderWith([1, 3, 5], [3, 2, 5, doc], [7], [1, 7, 8]);
    const order = [1, 3, 5, 2, 6, 7, 8];
    expect(await numbersIn(folder)).toEqual(order);
    expect(await numbersIn(folder, { ids: [7, 4, 3].map(idOf) })).toEqual([3, 7]);
    expect(await numbersIn(folder, { ids: [] })).toEqual([]);
    expect(await numbersIn(folder, { since: START + 3000, until: START + 7000 })).toEqual([3, 5, 6]);
    expect(await numbersIn(folder, { topic: ['doc.*', 'other'] })).toEqual([6]);
    expect(await numbersIn(folder, { topic: 'orders', filter: checkFilter({ n: { gte: 5 } }) })).toEqual([
      5, 7, 8,
    ]);
    expect(await numbersIn(folder, { lastSegment: 2 })).toEqual([1, 3, 5, 2, 6]);
    expect((await all(folder.list({ firstSegment: 3 }))).map(({ number }) => number)).toEqual([3, 4]);
    expect([await folder.get(idOf(4)), (await folder.get(idOf(2))).segment]).toEqual([undefined, 2]);

    for (const [n, { cursor }] of (await all(folder.find())).entries())
      expect(await numbersIn(folder, { after: cursor })).toEqual(order.slice(n + 1));
    await expect(numbersIn(folder, { after: 'next' })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  });
});

describe('damage', () => {
  test('hides only its own block, and is thrown after the rest', async () => {
    const large = range(1, 8).map((n) => message(n, { parts: [part('body', 'x'.repeat(125_000))] }));
    const folder = await folderWith(large, [9]);
    flip(inSegment(folder, 1, 'messages.jsonl.gz'), 200);
    const [problems, seen] = [[], []];
    expect(await numbersIn(folder, {}, { onProblem: (problem) => problems.push(problem) })).toEqual([
      6, 7, 8, 9,
    ]);
    expect(problems).toMatchObject([
      { kind: 'damaged', segment: 1, message: expect.stringContaining('lines 1 to 5') },
    ]);
    await expect(async () => {
      for await (const found of folder.find()) seen.push(numberOf(found));
    }).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
    expect(seen).toEqual([6, 7, 8, 9]);
    await expect(folder.get(idOf(2))).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
    expect(numberOf(await folder.get(idOf(7)))).toBe(7);
  });

  test('of one copy is made good by the other', async () => {
    const folder = await folderWith([1], [withScan(2)], [1, withScan(2)]);
    flip(inSegment(folder, 1, 'messages.jsonl.gz'), 200);
    flip(scanFile(folder, 2), 0);
    expect(await numbersIn(folder, {}, { onProblem: () => {} })).toEqual([2, 1]);
    expect((await folder.get(idOf(1))).segment).toBe(3);
    expect(await (await folder.get(idOf(2))).message.part('scan').bytes()).toEqual(noise(100, '2'));
  });

  test('at the end of a large part stops its stream before the first byte', async () => {
    const folder = await folderWith([withScan(1, noise(600_000))]);
    flip(scanFile(folder, 1), -1);
    const stream = (await folder.get(idOf(1))).message.part('scan').stream();
    await expect(stream[Symbol.asyncIterator]().next()).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
  });

  test('includes a missing segment, be it the oldest or the newest, whose number is not used again', async () => {
    const folder = await folderWith(...range(1, 7).map((n) => [n]));
    await folder.expire(0);
    for (const number of [1, 3, 4, 7]) rmSync(inSegment(folder, number), { recursive: true });
    const missing = async (options?) =>
      (await folder.verify(options)).problems.map(({ message }) => message.split(' missing')[0]);
    const expected = ['Segment 1 is', 'Segments 3 to 4 are', 'Segment 7 is'];
    expect(await missing()).toEqual(expected);
    expect(await missing({ segments: { first: 4, last: 6 } })).toEqual(['Segment 4 is']);
    await expect(folder.get(idOf(3))).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
    expect(numberOf(await folder.get(idOf(5)))).toBe(5);

    expect((await folder.write([[message(8)]])).number).toBe(8);
    expect(await missing({ lastSegment: 2500 })).toEqual([...expected, 'Segments 9 to 2500 are']);
    expect((await folder.write([[message(9)]], { lastSegment: 20 })).number).toBe(21);
  });

  test("includes a segment in another's place", async () => {
    const folder = await folderWith([1], [2]);
    cpSync(inSegment(folder, 1), inSegment(folder, 2), { recursive: true });
    expect((await folder.verify()).problems).toMatchObject([{ kind: 'damaged', segment: 2 }]);
  });

  test('of the marker stops writing and deleting, but not reading', async () => {
    const { path } = await folderWith([1]);
    flip(join(path, 'archive.json'), 200);
    const folder = await openFolder(path);
    await expect(folder.write([[message(2)]])).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
    await expect(folder.expire(Infinity)).rejects.toMatchObject({ code: 'ARCHIVE_DAMAGED' });
    expect(await numbersIn(folder)).toEqual([1]);
  });

  test(`in any file is found, gives no wrong byte and hides no other segment (seed ${seed})`, async () => {
    const folder = await folderWith();
    await folder.write([[message(0, { createdAt: 0 })]], { now: 0 });
    await folder.write([[message(1), withScan(2)]]);
    await folder.write([[withScan(3), message(4)]]);
    await folder.expire(1);
    const contents = async (found) =>
      JSON.stringify([found.message, await Promise.all(found.message.parts.map((one) => one.bytes()))]);
    const sound = new Map();
    for await (const found of folder.find()) sound.set(numberOf(found), await contents(found));

    const files = filesIn(folder.path);
    expect(files).toHaveLength(13);
    const places = fc.sample(fc.noBias(fc.nat(1e6)), { seed, numRuns: 8 * files.length });
    for (const file of files) {
      const path = join(folder.path, file);
      const data = readFileSync(path);
      const harms = [
        // In the gzip header, the bits from 32 on are a time that no CRC covers.
        ...[0, 33, -1, ...places.splice(0, 6)].map((bit) => () => flip(path, bit)),
        () => truncateSync(path, places.pop() % data.length),
        () => writeFileSync(path, Buffer.concat([data, Buffer.from('\n')])),
        ...(/^(archive|marks\/newest)/.test(file) ? [] : [() => rmSync(path)]),
      ];
      for (const [n, harm] of harms.entries()) {
        harm();
        const reopened = await openFolder(folder.path);
        const { ok, problems } = await reopened.verify();
        expect(ok, `${file}, harm ${n}`).toBe(false);
        if (!file.includes('expired')) expect(problems.map((problem) => problem.file)).toEqual([file]);

        const [numbers, noticed] = [[], []];
        for await (const found of reopened.find({}, { onProblem: (problem) => noticed.push(problem) })) {
          numbers.push(numberOf(found));
          expect([sound.get(numberOf(found)), 'ARCHIVE_DAMAGED']).toContain(
            await contents(found).catch(({ code }) => code),
          );
        }
        const spared = file.includes('000000002/')
          ? [3, 4]
          : file.includes('000000003/')
            ? [1, 2]
            : [1, 2, 3, 4];
        expect(numbers).toEqual(numbers.length < 4 && noticed.length > 0 ? spared : [1, 2, 3, 4]);
        writeFileSync(path, data);
      }
    }
    expect(await folder.verify()).toMatchObject({ ok: true, segments: 2, messages: 4 });
  });
});
