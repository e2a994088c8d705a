import type Sqlite from 'better-sqlite3';
import type { Connection } from 'mysql2/promise';
import type { Client } from 'pg';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- tests read raw rows without annotations
export type Row = Record<string, any>;

/** Runs one statement and gives its rows, or none if it only writes. */
export type Query = (sql: string, params?: unknown[]) => Promise<Row[]>;

export type Isolation = 'READ UNCOMMITTED' | 'READ COMMITTED' | 'REPEATABLE READ' | 'SERIALIZABLE';

export type RawConnection = Connection | Client | Sqlite.Database;

/** A test's own access to its database, past the product. */
export interface Driver<C extends RawConnection> {
  address: string;
  query: Query;
  /** Opens a new connection and a transaction on it. */
  begin(isolation?: Isolation): Promise<{ connection: C; query: Query; close(): void }>;
  drop(): Promise<void>;
}
