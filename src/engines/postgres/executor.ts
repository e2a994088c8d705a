import { bytes } from '../../db/columns.js';
import type { Executor } from '../../db/database.js';
import { raw, type Sql, type Value } from '../../db/sql.js';
import { postgresDialect } from './dialect.js';
import { escapeText, typeOf, unescapeText } from './values.js';

/** A statement ready to send. */
export interface Statement {
  readonly text: string;
  readonly values: (string | Buffer)[];
}

export function quoteName(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

/** Means the same under any setting of standard_conforming_strings. */
export function quoteText(text: string): string {
  return `E'${text.replace(/['\\]/g, '$&$&')}'`;
}

function asSent(value: NonNullable<Value>): string | Buffer {
  if (typeof value === 'string') return escapeText(value);
  if (typeof value !== 'number') return bytes(value);
  if (!Number.isSafeInteger(value)) throw new TypeError(`${value} is not a whole number.`);
  return String(value);
}

const VERBATIM = new WeakSet<Sql>();

/** A whole statement that is sent as it is. For any that has a user's name or text in it, quoted. */
export function verbatim(text: string): Sql {
  const statement = raw(text);
  VERBATIM.add(statement);
  return statement;
}

/** Where a statement names one of the store's objects. No value is part of a statement's text, so none can match. */
const OBJECTS = /\b(?:(FROM|JOIN|INTO|UPDATE|TABLE) (spoolgc_\w+)|TABLE_OID\((spoolgc_\w+)\))/g;
const MOST_REMEMBERED = 2_000;

/**
 * Writes statements for the store in one schema. It names that in front of each table, since a caller's search path
 * is the caller's. `TABLE_OID(name)` becomes the table's oid, or NULL if there is no such table.
 */
export class Renderer {
  private readonly qualified = new Map<string, string>();

  constructor(readonly schema: string) {}

  render(statement: Sql): Statement {
    const values: Statement['values'] = [];
    const text = statement.render(postgresDialect, (value) => {
      if (value === null) return 'NULL';
      values.push(asSent(value));
      return `$${values.length}::${typeOf(value)}`;
    });
    return { text: VERBATIM.has(statement) ? text : this.qualify(text), values };
  }

  private qualify(text: string): string {
    let known = this.qualified.get(text);
    if (known !== undefined) return known;
    const schema = quoteName(this.schema);
    known = text.replace(OBJECTS, (_, word?: string, table?: string, asOid?: string) =>
      word
        ? `${word} ${schema}.${table ?? ''}`
        : `to_regclass(${quoteText(`${schema}.${asOid ?? ''}`)})::oid`,
    );
    if (this.qualified.size >= MOST_REMEMBERED) this.qualified.clear();
    if (text.length <= LONGEST_PREPARED) this.qualified.set(text, known);
    return known;
  }
}

/** Longer statements have lists of varying length, and seldom come twice. */
export const LONGEST_PREPARED = 3_000;

/** For rows that an application's driver has parsed. */
export function withOriginalText(executor: Executor): Executor {
  return {
    async run(statement, returnsRows) {
      const outcome = await executor.run(statement, returnsRows);
      for (const row of outcome.rows)
        for (const [name, value] of Object.entries(row))
          if (typeof value === 'string') row[name] = unescapeText(value);
      return outcome;
    },
  };
}
