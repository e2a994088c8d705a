import { ID_BYTES } from '../../core/ids.js';
import type { Sql, Value } from '../../db/sql.js';

// How values travel. Each is bound with its type, since the server cannot always infer one.

const ESCAPE = '\u0001';

/** Text cannot hold a zero byte. This way of writing one keeps the order of keys. */
export function escapeText(text: string): string {
  if (!text.includes('\0') && !text.includes(ESCAPE)) return text;
  return text.replaceAll(ESCAPE, `${ESCAPE}\u0002`).replaceAll('\0', ESCAPE + ESCAPE);
}

export function unescapeText(text: string): string {
  if (!text.includes(ESCAPE)) return text;
  // eslint-disable-next-line no-control-regex -- these are the characters that stand for the others
  return text.replace(/\u0001([\u0001\u0002])/g, (_, second) => (second === ESCAPE ? '\0' : ESCAPE));
}

const [BOOLEAN, BYTEA] = [16, 17];

/** A caller's session may have either setting of bytea_output. */
function parseBytes(text: string): Buffer {
  if (text.startsWith('\\x')) return Buffer.from(text.slice(2), 'hex');
  const unescape = (_: string, code: string) =>
    code === '\\' ? code : String.fromCharCode(parseInt(code, 8));
  return Buffer.from(text.replace(/\\(\\|[0-7]{3})/g, unescape), 'latin1');
}

/** By the oid of a column's type. Numbers stay text, which the reader of each column converts. */
export function parserOf(type: number): (text: string) => unknown {
  if (type === BYTEA) return parseBytes;
  return type === BOOLEAN ? (text) => text === 't' : unescapeText;
}

export function typeOf(value: NonNullable<Value>): 'text' | 'bigint' | 'bytea' {
  return typeof value === 'string' ? 'text' : typeof value === 'number' ? 'bigint' : 'bytea';
}

/** A value that is already in the form of `type`. */
export function typed(value: string | Uint8Array, type: string): Sql {
  return { render: (_, bind) => bind(value).replace(/::\w+$/, `::${type}`) };
}

const OIDS = { bytea: 17, bigint: 20, text: 25 };
const HEADER_BYTES = 20;

/** The array's binary form: one dimension, whether it has nulls, the type, the length and the first index. */
function withHeader(array: Buffer, type: keyof typeof OIDS, length: number, hasNulls: boolean): Sql {
  for (const [index, word] of [1, Number(hasNulls), OIDS[type], length, 1].entries())
    array.writeInt32BE(word, 4 * index);
  return typed(array, `${type}[]`);
}

export function arrayOf(type: keyof typeof OIDS, values: readonly Value[]): Sql {
  const items =
    type === 'text' ? values.map((text) => (text === null ? null : escapeText(text as string))) : values;
  let size = HEADER_BYTES + 4 * items.length;
  for (const item of items) if (item !== null) size += typeof item === 'number' ? 8 : Buffer.byteLength(item);
  const array = Buffer.allocUnsafe(size);
  let end = HEADER_BYTES;
  for (const item of items) {
    const start = end + 4;
    if (item === null) end = start;
    else if (typeof item === 'string') end = start + array.write(item, start);
    else if (typeof item === 'number')
      end = array.writeUInt32BE(item >>> 0, array.writeInt32BE(Math.floor(item / 2 ** 32), start));
    else {
      array.set(item, start);
      end = start + item.length;
    }
    array.writeInt32BE(item === null ? -1 : end - start, start - 4);
  }
  return withHeader(array, type, items.length, items.includes(null));
}

const ID_LENGTH = ID_BYTES.toString(16).padStart(8, '0');

export function arrayOfIds(ids: readonly (string | number)[]): Sql {
  const hex = '00'.repeat(HEADER_BYTES) + (ids.length > 0 ? ID_LENGTH + ids.join(ID_LENGTH) : '');
  return withHeader(Buffer.from(hex, 'hex'), 'bytea', ids.length, false);
}
