import { quoted, SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import { onConflictUpdate, proposed } from '../db/dialect.js';
import type { CallTarget } from '../db/procedures.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import type { MessageType } from '../store/message-types.js';

export const SENDERS = ['initiator', 'target', 'any'] as const;

/** What an operator has declared, by kind. */
export interface Definitions {
  /** Its one name is `enabled`. */
  switch: Record<string, never>;
  type: MessageType;
  contract: { messages: Record<string, (typeof SENDERS)[number]> };
  /** The contracts under which it can be a target. */
  service: { contracts: string[] };
  /** By the name of the service that lives there. A plain copy's routes are withheld until they are declared again. */
  route: { address: string; withheld?: true };
  /** By the name of the subscription. */
  activation: CallTarget & { maxReaders: number };
}

export type Kind = keyof Definitions;

export type Entry = { [K in Kind]: { kind: K; name: string; definition: Definitions[K] } }[Kind];

export function define<K extends Kind>(
  tx: Transaction,
  kind: K,
  name: string,
  definition: Definitions[K],
): Steps<void> {
  return tx.insert(
    'spoolgc_catalogue (kind, name, definition)',
    [[kind, name, JSON.stringify(definition)]],
    onConflictUpdate('spoolgc_catalogue', sql`definition = ${proposed('definition')}`),
  );
}

export function* undefine(tx: Transaction, kind: Kind, name: string): Steps<boolean> {
  return (yield* tx.change(sql`DELETE FROM spoolgc_catalogue WHERE kind = ${kind} AND name = ${name}`)) > 0;
}

export function* findDefinition<K extends Kind>(
  tx: Transaction,
  kind: K,
  name: string,
): Steps<Definitions[K] | undefined> {
  const statement = sql`SELECT definition FROM spoolgc_catalogue WHERE kind = ${kind} AND name = ${name}`;
  return (yield* tx.fresh((own) => own.row({ definition: column.json<Definitions[K]>() }, statement)))
    ?.definition;
}

export function* definitionOf<K extends Exclude<Kind, 'type'>>(
  tx: Transaction,
  kind: K,
  name: string,
): Steps<Definitions[K]> {
  const definition = yield* findDefinition(tx, kind, name);
  if (definition) return definition;
  throw new SpoolgcError(
    'UNDECLARED',
    `There is no ${kind} named ${quoted(name)}.`,
    `Declare it with \`spoolgc broker ${kind}\`.`,
  );
}

export function* readCatalogue(tx: Transaction, condition = sql`1 = 1`): Steps<Entry[]> {
  const columns = { kind: column.oneOf<Kind>(), name: column.text, definition: column.json<unknown>() };
  return (yield* tx.rows(
    columns,
    sql`SELECT kind, name, definition FROM spoolgc_catalogue WHERE ${condition} ORDER BY kind, name`,
  )) as Entry[];
}
