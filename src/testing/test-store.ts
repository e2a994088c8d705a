import { checkFields, invalid } from '../core/arguments.js';
import { newThrowaway, placeOf } from '../engines/throwaway.js';
import { type OpenOptions, openStore, type Store } from '../open-store.js';
import type { Declarations, Undeclared } from '../types/declarations.js';
import { removeAtExit } from './leftovers.js';

export interface TestStoreOptions extends Omit<OpenOptions, 'migrate'> {
  /** A `postgres://` or `mysql://` address. The store gets a new schema or database there, in place of a SQLite file. */
  server?: string | undefined;
}

export type TestStore<D = Undeclared> = Store<D> & {
  /** For the code under test to open. It has the server's password. */
  readonly address: string;
  [Symbol.asyncDispose](): Promise<void>;
};

export async function createTestStore<D extends Declarations<D> = Undeclared>(
  options: TestStoreOptions = {},
): Promise<TestStore<D>> {
  const { server, ...rest } = checkFields(options, 'The options', ['server', 'connections', 'buffers']);
  if (server !== undefined && typeof server !== 'string')
    throw invalid('server', typeof server, 'an address, as a string');
  const throwaway = newThrowaway(server);
  const place = placeOf(throwaway);
  await place.create();
  const forget = removeAtExit(throwaway);
  let removed: Promise<void> | undefined;
  const remove = () => (removed ??= place.remove().then(forget));
  const store = await openStore<D>(place.address, { ...rest, migrate: true }).catch(
    async (error: unknown) => {
      await remove().catch(() => undefined);
      throw error;
    },
  );
  const closeStore = store.close.bind(store);
  const close = (...args: []) => closeStore(...args).then(remove);
  return Object.defineProperties(store, {
    address: { value: place.address },
    close: { value: close, writable: true, configurable: true },
    [Symbol.asyncDispose]: { value: close },
  }) as TestStore<D>;
}
