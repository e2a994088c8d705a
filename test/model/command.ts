import fc from 'fast-check';
import type { Store } from '../../src/index.js';
import type { TestDatabase } from '../support/engines.js';
import { nextMoment } from './clock.js';
import { expectInvariants } from './invariants.js';
import type { Model } from './model.js';

export interface Real {
  store: Store;
  db: TestDatabase;
}

export type Command = fc.AsyncCommand<Model, Real>;

/**
 * Commands with random arguments. `run` acts on the store, checks the result and updates the model; the
 * invariants are checked after it.
 */
export function command<Args>(
  name: string,
  args: { [K in keyof Args]: fc.Arbitrary<Args[K]> },
  run: (model: Model, real: Real, args: Args) => Promise<unknown>,
): fc.Arbitrary<Command> {
  return fc.record(args).map((values) => ({
    check: () => true,
    async run(model, real) {
      await nextMoment(model, real);
      await run(model, real, values as Args);
      await expectInvariants(model, real);
    },
    toString: () => `${name}(${JSON.stringify(values)})`,
  }));
}

/** An argument for `pick`, since the things to pick from exist only once the commands run. */
export const choice = fc.nat(999);

export function pick<T>(items: readonly T[], chosen: number): T | undefined {
  return items[chosen % items.length];
}
