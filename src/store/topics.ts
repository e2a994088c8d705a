import * as column from '../db/columns.js';
import { NOTHING, sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';
import type { TopicSettings } from './settings.js';

export function* readTopicSettings(tx: Transaction): Steps<Map<string, TopicSettings>> {
  const rows = yield* tx.rows(
    { name: column.text, settings: column.json<TopicSettings>() },
    sql`SELECT name, settings FROM spoolgc_topics`,
  );
  return new Map(rows.map(({ name, settings }) => [name, settings]));
}

/** Undefined if the topic has not been declared. */
export function* readSettingsOfTopic(
  tx: Transaction,
  name: string,
  lock = NOTHING,
): Steps<TopicSettings | undefined> {
  const row = yield* tx.row(
    { settings: column.json<TopicSettings>() },
    sql`SELECT settings FROM spoolgc_topics WHERE name = ${name} ${lock}`,
  );
  return row?.settings;
}
