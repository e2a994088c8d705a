import type { Outcome } from '../../db/database.js';

/** A connection of the `mariadb` package. */
export interface MariaDbConnection {
  query(options: object): Promise<Outcome['rows'] | { affectedRows: number }>;
}

interface MariaDbError {
  readonly text?: string | null;
  readonly code?: string;
  readonly errno?: number;
  readonly sqlState?: string;
  readonly fatal?: boolean;
}

/** Undoes the options of the application's connection that change the shape of a result. */
const PLAIN_RESULTS = {
  rowsAsArray: false,
  metaAsArray: false,
  nestTables: false,
  namedPlaceholders: false,
  autoJsonMap: false,
  typeCast: (_: unknown, next: () => unknown) => next(),
};

export async function sendOnMariaDb(connection: MariaDbConnection, text: string): Promise<Outcome> {
  try {
    const result = await connection.query({ ...PLAIN_RESULTS, sql: text });
    return 'affectedRows' in result
      ? { rows: [], affected: result.affectedRows }
      : { rows: result, affected: 0 };
  } catch (thrown) {
    // The driver's own message quotes the statement.
    const { text: message, code, errno, sqlState, fatal } = Object(thrown) as MariaDbError;
    throw Object.assign(new Error(message ?? code), { code, errno, sqlState, fatal });
  }
}
