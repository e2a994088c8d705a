import { createHash } from 'node:crypto';

/** Well-formed, and the id of no message. */
export const UNKNOWN_ID = '0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71';

/** Bytes without a pattern, the same on every run. */
export function noise(size: number): Buffer {
  return createHash('shake128', { outputLength: size }).update(String(size)).digest();
}

/** Compares fast, and prints short when it differs. */
export function digest(bytes: Uint8Array): string {
  return `${bytes.length} bytes, ${createHash('sha256').update(bytes).digest('hex')}`;
}

export function bodies(count: number) {
  return Array.from({ length: count }, (_, index) => ({ body: `message ${index}` }));
}
