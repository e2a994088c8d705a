import * as column from '../db/columns.js';
import { withLiteralNames } from './filter.js';
import type { SubscriptionSettings } from './settings.js';

// Release 0.1.0 had neither paths nor patterns, so a dot or a star that it stored is an ordinary character.
// A subscription that has either, and was stored since, says so.

export type StoredSettings = SubscriptionSettings & { syntax?: 2 };

export const asStored = column.json<StoredSettings>();

/** Reads the column `settings` of a holder, with its filter as it is written today. */
export function readSettings(value: unknown): SubscriptionSettings {
  const settings = asStored(value);
  if (settings.syntax) delete settings.syntax;
  else if (settings.filter) settings.filter = withLiteralNames(settings.filter);
  return settings;
}

/** `key` is what goes into the column `topic`. */
export function toStored(key: string, settings: SubscriptionSettings): StoredSettings {
  const hasPath = Object.keys(settings.filter ?? {}).some((name) => name.includes('.'));
  return hasPath || key.includes('*') || settings.topics ? { ...settings, syntax: 2 } : settings;
}
