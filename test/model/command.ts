import fc from 'fast-check';
import type { Store } from '../../src/index.js';
import type { TestDatabase } from '../support/engines.js';
import { nextMoment } from './clock.js';
import { expectInvariants, expectRows } from './invariants.js';
import type { Model } from './model.js';

export interface Real {
  store: Store;
  /** The same store, opened a second time. */
  other: Store;
  db: TestDatabase;
  /** For the archive. */
  folder: string;
}

export type Command = fc.AsyncCommand<Model, Real>;

const setting = fc.record({
  byOther: fc.constantFrom(false, false, true),
  looks: fc.constantFrom(false, false, true),
});

/**
 * Commands with random arguments. `run` acts on the store, checks the result and updates the model; the
 * rows are checked after it. The other invariants are checked only if it `looks`, since that does the bookkeeping, and
 * the next command should often find them undone.
 */
export function command<Args>(
  name: string,
  args: { [K in keyof Args]: fc.Arbitrary<Args[K]> },
  run: (model: Model, real: Real, args: Args) => Promise<unknown>,
): fc.Arbitrary<Command> {
  return fc.tuple(fc.record(args), setting).map(([values, { byOther, looks }]) => ({
    check: () => true,
    async run(model, real) {
      await nextMoment(model, real);
      await run(model, byOther ? { ...real, store: real.other, other: real.store } : real, values as Args);
      await expectRows(model, real);
      if (looks) await expectInvariants(model, real);
    },
    toString: () => `${name}(${JSON.stringify({ ...values, byOther, looks })})`,
  }));
}

/** An argument for `pick`, since the things to pick from exist only once the commands run. */
export const choice = fc.nat(999);

export function pick<T>(items: readonly T[], chosen: number): T | undefined {
  return items[chosen % items.length];
}
