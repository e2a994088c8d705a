/** A part of two fragments, with every value of a byte. */
export const SCAN = Buffer.from(Array.from({ length: 262_400 }, (_, index) => (index < 256 ? index : 0)));
