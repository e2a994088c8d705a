import type { Connection, ResultSetHeader } from 'mysql2/promise';
import { ID_BYTES } from '../../core/ids.js';
import { KiB } from '../../core/limits.js';
import { bytes } from '../../db/columns.js';
import type { Outcome } from '../../db/database.js';
import { withPlaceholders, type Sql, type Value } from '../../db/sql.js';
import { mysqlDialect } from './dialect.js';

/** Past this many bytes of binary values, a prepared statement is cheaper than hex in the text. */
const PREPARE_ABOVE = 32 * KiB;

const TOO_MANY_PREPARED_STATEMENTS = 1461;

/** Characters that mean the same inside quotes in every character set and SQL mode. */
const PLAIN_TEXT = /^[\w ,.\-"[\]{}]+$/;

/** The driver's own escaping is wrong under NO_BACKSLASH_ESCAPES and depends on the connection's options. */
function literal(value: Value): string {
  if (value === null) return 'NULL';
  if (typeof value === 'number') {
    if (!Number.isSafeInteger(value)) throw new TypeError(`${value} is not a whole number.`);
    return String(value);
  }
  if (typeof value !== 'string') return `X'${bytes(value).toString('hex')}'`;
  return PLAIN_TEXT.test(value) ? `'${value}'` : `X'${Buffer.from(value).toString('hex')}'`;
}

export function mysqlText(statement: Sql): string {
  return statement.render(mysqlDialect, literal);
}

/** A statement ready to send: plain text, or text with `?` for values to send as they are. */
export interface Packet {
  readonly text: string;
  readonly values?: (Buffer | number | null)[];
  /** With `values`: the same statement as plain text. */
  readonly spelledOut?: () => string;
  readonly staysPrepared?: boolean | undefined;
}

function withValues(statement: Sql): Packet {
  const { text, values } = withPlaceholders(statement, mysqlDialect);
  const asSent = (value: Value) =>
    typeof value === 'string' ? Buffer.from(value) : value instanceof Uint8Array ? bytes(value) : value;
  return {
    text,
    values: values.map(asSent),
    spelledOut: () => mysqlText(statement),
    staysPrepared: statement.isFrequent,
  };
}

export function mysqlPacket(statement: Sql): Packet {
  if (statement.isFrequent) return withValues(statement);
  let binary = 0;
  const asText = statement.render(mysqlDialect, (value) => {
    if (value instanceof Uint8Array && value.length > ID_BYTES) binary += value.length;
    return binary > PREPARE_ABOVE ? '' : literal(value);
  });
  return binary <= PREPARE_ABOVE ? { text: asText } : withValues(statement);
}

/** Whether the server has reached max_prepared_stmt_count, which may be 0. The statement has not run. */
export function cannotPrepare(error: unknown): boolean {
  return (error as { errno?: number }).errno === TOO_MANY_PREPARED_STATEMENTS;
}

/** Undoes the options of an application's driver that change the shape of a result. */
const PLAIN_RESULTS = {
  rowsAsArray: false,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (_: unknown, next: () => unknown) => next(),
};

export function outcomeOf(result: unknown): Outcome {
  return Array.isArray(result)
    ? { rows: result as Outcome['rows'], affected: 0 }
    : { rows: [], affected: (result as ResultSetHeader).affectedRows };
}

/** Sends a packet and returns the driver's result. `options` override those of the connection. */
export async function send(connection: Connection, packet: Packet, options: object = {}): Promise<unknown> {
  const query = { ...options, sql: packet.text };
  if (!packet.values) return (await connection.query(query))[0];
  if (packet.staysPrepared) return (await connection.execute(query, packet.values))[0];
  // The server allows few prepared statements in all, and these differ by their number of rows.
  try {
    const [result] = await connection.execute(query, packet.values);
    connection.unprepare(query);
    return result;
  } catch (error) {
    // A connection that has ended has none left, and would answer with an 'error' event.
    if (!(error as { fatal?: boolean }).fatal) connection.unprepare(query);
    throw error;
  }
}

/** On an application's connection. The statement is in the driver's queue by the time that this returns. */
export async function sendBorrowed(connection: Connection, packet: Packet): Promise<Outcome> {
  try {
    return outcomeOf(await send(connection, packet, PLAIN_RESULTS));
  } catch (error) {
    if (!packet.spelledOut || !cannotPrepare(error)) throw error;
    return sendBorrowed(connection, { text: packet.spelledOut() });
  }
}
