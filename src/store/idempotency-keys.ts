import { byKeys, type KeyList, KEYS_PER_LIST } from '../db/key-list.js';

/** Each key of this table is two names long. */
export const KEYS_PER_BATCH = KEYS_PER_LIST / 2;

export function rowsOfKeys(keys: readonly (readonly [topic: string, key: string])[]): KeyList {
  return byKeys('spoolgc_idempotency_keys', { topic: 'text', idempotency_key: 'text' }, keys);
}
