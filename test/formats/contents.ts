/** A part of two fragments, with every value of a byte. */
export const SCAN = Buffer.from(Array.from({ length: 262_400 }, (_, index) => (index < 256 ? index : 0)));

/** Just large enough to be shared. */
export const SHARED = SCAN.subarray(0, 66_000);
