import { checkFields } from '../core/arguments.js';
import { LIMITS } from '../core/limits.js';
import { parseSize, type Size } from '../core/units.js';
import { atOnce } from '../db/at-once.js';
import * as column from '../db/columns.js';
import type { WriteOptions } from '../db/connection.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { NOTHING, sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { Context } from './context.js';
import { changeOf, withChanges, type StoreSettings } from './settings.js';
import { checkThreshold, type ThresholdOptions } from './thresholds.js';

/** What is left out stays as it is, and null goes back to the default. */
export interface StoreChanges {
  /** Past this size, messages that only retention keeps are released early, oldest first. */
  sizeMark?: Size | null;
  /** A publish that would take the store past this is refused. */
  highThreshold?: ThresholdOptions | null;
  maxMessageSize?: Size | null;
}

export type EffectiveSettings = StoreSettings & { maxMessageSize: number };

export function withDefaults(settings: StoreSettings): EffectiveSettings {
  return { maxMessageSize: LIMITS.messageBytes, ...settings };
}

export function* readStoreSettings(tx: Transaction, lock = NOTHING): Steps<StoreSettings> {
  const statement = sql`SELECT settings FROM spoolgc_store WHERE singleton = 1 ${lock}`;
  return (yield* tx.onlyRow({ settings: column.json<StoreSettings>() }, statement)).settings;
}

export async function currentSettings(store: Context): Promise<EffectiveSettings> {
  return withDefaults(await store.db.read(readStoreSettings));
}

export const configureStore = atOnce(function* (
  store: Context,
  given: StoreChanges,
  options: WriteOptions,
): Steps<EffectiveSettings> {
  checkFields(given, 'The settings', ['sizeMark', 'highThreshold', 'maxMessageSize']);
  const changes = {
    sizeMark: changeOf(given, 'sizeMark', parseSize),
    highThreshold: changeOf(given, 'highThreshold', checkThreshold),
    maxMessageSize: changeOf(given, 'maxMessageSize', parseSize),
  };
  return yield* awaited(
    store.reroute(checkFields(options, 'The options', ['connection']), function* (tx) {
      const settings = withChanges(yield* readStoreSettings(tx, FOR_UPDATE), changes);
      yield* tx.defer(
        sql`UPDATE spoolgc_store SET settings = ${JSON.stringify(settings)} WHERE singleton = 1`,
      );
      return withDefaults(settings);
    }),
  );
});
