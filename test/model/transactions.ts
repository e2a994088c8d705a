import fc from 'fast-check';
import { expect } from 'vitest';
import type { WriteOptions } from '../../src/index.js';
import type { Real } from './command.js';
import { expectNoChange } from './invariants.js';

/** Whose transaction a call runs in, and how a caller's ends. */
export const via = fc.constantFrom('store', 'store', 'store', 'commit', 'rollback');

/** Makes a call, which checks its own result. Says whether it lasted, so that the model should follow. */
export async function write(real: Real, how: string, call: (options: WriteOptions) => Promise<unknown>) {
  const inCallersTransaction = async (end: 'commit' | 'rollback') => {
    const caller = await real.db.begin();
    await call({ connection: caller.connection });
    await caller[end]();
  };
  if (how === 'store') await call({});
  else if (how === 'commit') await inCallersTransaction('commit');
  else await expectNoChange(real, () => inCallersTransaction('rollback'));
  return how !== 'rollback';
}

export function expectCode(call: Promise<unknown>, code: string) {
  return expect(call).rejects.toMatchObject({ code });
}
