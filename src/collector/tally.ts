import { ID_BYTES, type Id } from '../core/ids.js';

const WORDS_PER_ID = ID_BYTES / 4;

/**
 * Sums changes of count by message, straight from packed rows.
 *
 * A hash table over the ids' bytes. With a Map, making and hashing a string for each change took longer than
 * deleting the messages.
 */
export class Tally {
  /** How many messages have been seen. */
  size = 0;
  /** How many of them have a sum other than zero. */
  open = 0;
  private readonly ids: Int32Array;
  private readonly sums: Int32Array;
  /** For each slot, the number of the message there plus one. */
  private readonly slots: Int32Array;

  /** `capacity` is the most changes that will be added. */
  constructor(capacity: number) {
    this.ids = new Int32Array(capacity * WORDS_PER_ID);
    this.sums = new Int32Array(capacity);
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * capacity + 1)));
  }

  add(packed: Buffer, delta: number): void {
    const count = Math.floor(packed.length / ID_BYTES);
    // Copied, since the driver's buffer need not be aligned.
    const words = new Int32Array(count * WORDS_PER_ID);
    packed.copy(new Uint8Array(words.buffer));
    for (let at = 0; at < words.length; at += WORDS_PER_ID) {
      const index = this.indexOf(words[at] ?? 0, words[at + 1] ?? 0, words[at + 2] ?? 0, words[at + 3] ?? 0);
      const before = this.sums[index] ?? 0;
      this.sums[index] = before + delta;
      this.open += Number(before + delta !== 0) - Number(before !== 0);
    }
  }

  /** The first `count` messages that were seen. */
  firstIds(count: number): Id[] {
    const hex = Buffer.from(this.ids.buffer, 0, count * ID_BYTES).toString('hex');
    return Array.from({ length: count }, (_, index) =>
      hex.slice(2 * ID_BYTES * index, 2 * ID_BYTES * (index + 1)),
    );
  }

  /** The sum of the message that was seen as number `index`. */
  sumOf(index: number): number {
    return this.sums[index] ?? 0;
  }

  private indexOf(a: number, b: number, c: number, d: number): number {
    const { ids, slots } = this;
    const mixed = Math.imul(
      Math.imul(Math.imul(Math.imul(a, 0x9e3779b1) ^ b, 0x85ebca6b) ^ c, 0xc2b2ae35) ^ d,
      0x9e3779b1,
    );
    const mask = slots.length - 1;
    for (let slot = (mixed ^ (mixed >>> 15)) & mask; ; slot = (slot + 1) & mask) {
      const index = (slots[slot] ?? 0) - 1;
      const at = (index < 0 ? this.size : index) * WORDS_PER_ID;
      if (index < 0) {
        [ids[at], ids[at + 1], ids[at + 2], ids[at + 3]] = [a, b, c, d];
        slots[slot] = ++this.size;
        return this.size - 1;
      }
      if (ids[at + 3] === d && ids[at + 2] === c && ids[at + 1] === b && ids[at] === a) return index;
    }
  }
}
