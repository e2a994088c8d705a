import { ID_BYTES, type Id } from '../core/ids.js';

function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Compares the ids that begin at two offsets. */
function compare(a: DataView, inA: number, b: DataView, inB: number): number {
  return (
    a.getUint32(inA) - b.getUint32(inB) ||
    a.getUint32(inA + 4) - b.getUint32(inB + 4) ||
    a.getUint32(inA + 8) - b.getUint32(inB + 8) ||
    a.getUint32(inA + 12) - b.getUint32(inB + 12)
  );
}

function copy(from: DataView, inFrom: number, to: DataView, inTo: number): void {
  for (let at = 0; at < ID_BYTES; at += 4) to.setInt32(inTo + at, from.getInt32(inFrom + at));
}

/**
 * Sums changes of count by message, straight from packed rows.
 *
 * A hash table over the ids' bytes. With a Map, making and hashing a string for each change took longer than
 * deleting the messages.
 */
export class Tally {
  /** How many messages have a sum other than zero. */
  open = 0;
  private size = 0;
  private readonly bytes: Buffer;
  private readonly ids: DataView;
  private readonly sums: Int32Array;
  /** For each slot, the number of the message there plus one. */
  private readonly slots: Int32Array;

  /** `capacity` is the most messages that will be seen. */
  constructor(capacity: number) {
    this.bytes = Buffer.alloc(capacity * ID_BYTES);
    this.ids = viewOf(this.bytes);
    this.sums = new Int32Array(capacity);
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * capacity + 1)));
  }

  add(packed: Buffer, delta: number): void {
    const { ids, sums } = this;
    const row = viewOf(packed);
    for (let at = 0, index = 0; at + ID_BYTES <= packed.length; at += ID_BYTES, index++) {
      // Messages are mostly released in the order in which they were published, so the next is tried first.
      if (index >= this.size || compare(ids, index * ID_BYTES, row, at) !== 0) index = this.indexOf(row, at);
      const before = sums[index] ?? 0;
      sums[index] = before + delta;
      this.open += Number(before + delta !== 0) - Number(before !== 0);
    }
  }

  /** The messages whose sum is not zero, in order, each with its sum. */
  changed(): [Id, number][] {
    return this.inOrder((sum) => sum !== 0).map((index) => [
      this.bytes.toString('hex', index * ID_BYTES, (index + 1) * ID_BYTES),
      this.sums[index] ?? 0,
    ]);
  }

  /** The messages whose sum is zero, in order and packed. */
  cancelled(): Buffer {
    const indexes = this.inOrder((sum) => sum === 0);
    const packed = Buffer.alloc(indexes.length * ID_BYTES);
    const view = viewOf(packed);
    indexes.forEach((index, place) => {
      copy(this.ids, index * ID_BYTES, view, place * ID_BYTES);
    });
    return packed;
  }

  private inOrder(isWanted: (sum: number) => boolean): number[] {
    const { ids, sums, size } = this;
    const indexes: number[] = [];
    for (let index = 0; index < size; index++) if (isWanted(sums[index] ?? 0)) indexes.push(index);
    return indexes.sort((a, b) => compare(ids, a * ID_BYTES, ids, b * ID_BYTES));
  }

  private indexOf(row: DataView, at: number): number {
    const { ids, slots } = this;
    let mixed = 0;
    for (let word = 0; word < ID_BYTES; word += 4) {
      mixed = Math.imul(mixed ^ row.getInt32(at + word), 0x9e3779b1);
      mixed ^= mixed >>> 15;
    }
    const mask = slots.length - 1;
    for (let slot = mixed & mask; ; slot = (slot + 1) & mask) {
      const index = (slots[slot] ?? 0) - 1;
      if (index < 0) {
        copy(row, at, ids, this.size * ID_BYTES);
        slots[slot] = ++this.size;
        return this.size - 1;
      }
      if (compare(ids, index * ID_BYTES, row, at) === 0) return index;
    }
  }
}
