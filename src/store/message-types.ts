import { quoted, SpoolgcError } from '../core/errors.js';
import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { Transaction } from '../db/transaction.js';

export const VALIDATIONS = ['none', 'empty', 'xml', 'json', 'json-schema'] as const;

export interface MessageType {
  validation: (typeof VALIDATIONS)[number];
  schema?: object | boolean | undefined;
}

/** The broker declares the types, and a topic may name one. */
export function* readMessageType(tx: Transaction, name: string): Steps<MessageType> {
  const statement = sql`SELECT definition FROM spoolgc_catalogue WHERE kind = 'type' AND name = ${name}`;
  const found = yield* tx.fresh((own) => own.row({ definition: column.json<MessageType>() }, statement));
  if (found) return found.definition;
  const hint = 'Declare it with `spoolgc broker type`.';
  throw new SpoolgcError('UNDECLARED', `There is no message type named ${quoted(name)}.`, hint);
}
