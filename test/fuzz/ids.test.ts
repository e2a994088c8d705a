import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatId, parseId } from '../../src/core/ids.js';
import { parseReceipt, receiptOf } from '../../src/delivery/receipt.js';
import { IDS_PER_ROW, pack, packedRows, unpack } from '../../src/store/ledger/packed.js';
import { LONG } from '../support/loaded-stores.js';
import { anyValue, attempt, expectToEnd, long, mistyped, runs } from './support.js';

const id = fc.uint8Array({ minLength: 16, maxLength: 16 }).map((bytes) => Buffer.from(bytes).toString('hex'));

test('a printed id reads back, and anything else is an id or is refused clearly', LONG, () => {
  fc.assert(
    fc.property(id, fc.oneof(mistyped(id.map(formatId)), anyValue), (one, other) => {
      expect(parseId(formatId(one).toUpperCase())).toBe(one);
      expect(attempt(() => parseId(other)) ?? one).toMatch(/^[\da-f]{32}$/);
    }),
    runs(200),
  );
});

test('any bytes unpack to their whole ids', LONG, () => {
  fc.assert(
    fc.property(fc.uint8Array({ maxLength: 70, size: 'max' }), (bytes) => {
      const packed = Buffer.from(bytes);
      return pack(unpack(packed)).equals(packed.subarray(0, packed.length - (packed.length % 16)));
    }),
    runs(200),
  );
});

test('packed rows have every id in order, repeats too, between the bounds that they state', LONG, () => {
  const count = fc
    .tuple(fc.nat(2), fc.nat(2))
    .map(([rows, more]) => Math.max(0, rows * IDS_PER_ROW + more - 1));
  fc.assert(
    fc.property(fc.array(id, { minLength: 1 }), count, (some, length) => {
      const ids = Array.from({ length }, (_, n) => some[n % some.length]);
      const unpacked = packedRows(ids).flatMap(([lowest, , highest, stated, packed]) => {
        const row = unpack(packed);
        expect([...unpack(lowest), ...unpack(highest), stated]).toEqual([row[0], row.at(-1), row.length]);
        expect(stated).toBeLessThanOrEqual(IDS_PER_ROW);
        return row;
      });
      expect(unpacked.join()).toBe(ids.toSorted().join());
    }),
    runs(30),
  );
});

test('a receipt reads back, and a mistyped one is the same or is refused clearly', LONG, () => {
  const store = 'a1'.repeat(16);
  const number = fc.integer({ min: 1, max: 2 ** 48 - 1 });
  const holderId = fc.integer({ min: 1 });
  const lease = fc.record({ messageId: id, holderId, token: number, until: number, duration: number });
  const cases = lease.chain((one) =>
    fc.tuple(fc.constant(one), mistyped(fc.constant(receiptOf(store, one)))),
  );
  fc.assert(
    fc.property(cases, ([one, typed]) => {
      expect(parseReceipt(store, receiptOf(store, one))).toMatchObject(one);
      expect(attempt(() => parseReceipt(store, typed)) ?? one).toMatchObject(one);
    }),
    runs(200),
  );
  expectToEnd((text) => parseReceipt(store, text), ['r1', ' ', '?a'].map(long));
});
