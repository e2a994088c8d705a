/* eslint-disable @typescript-eslint/no-explicit-any -- which driver it is, and so what it returns, depends on the address */

/** A transactional handler's connection, where its driver has not been declared. It has only its own driver's methods. */
export interface DriverConnection {
  /** Of pg and mysql2. */
  query(statement: string | object, values?: unknown): Promise<any>;
  escapeIdentifier(name: string): string;
  /** Of mysql2. */
  execute(statement: string | object, values?: unknown): Promise<any>;
  /** Of better-sqlite3. */
  prepare(statement: string): any;
  exec(statements: string): unknown;
}
