import { raw, type Keys, type Sql } from '../db/sql.js';

// How keys are written for an engine that has no arrays.

/** A list of values, or of lists of them if the key has several columns. Text is in hex. */
export function keysAsJson({ columns, values }: Keys): string {
  const encoded = values.map((column, index) =>
    columns[index]?.[1] === 'text' ? column.map((text) => Buffer.from(String(text)).toString('hex')) : column,
  );
  const [first = []] = encoded;
  return JSON.stringify(
    encoded.length > 1 ? first.map((_, row) => encoded.map((column) => column[row])) : first,
  );
}

/** The ids are hex already, so they go into the text as they are. */
export function isAmongLiterals(column: string, ids: readonly string[]): Sql {
  if (/[^\da-f]/.test(ids.join(''))) throw new TypeError('An id is not in hex.');
  return raw(`${column} IN (${ids.length > 0 ? `X'${ids.join("',X'")}'` : 'NULL'})`);
}
