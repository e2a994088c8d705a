export type Value = string | number | null | Uint8Array;

type Piece = Value | Sql;

/** A statement, or part of one, with its values kept apart from its text. */
export interface Sql {
  /** The text in `dialect`, with whatever `bind` returns in the place of each value. */
  readonly render: (dialect: Dialect, bind: (value: Value) => string) => string;
  /** True if it is sent for every message, so that a connection had better keep it prepared. */
  readonly isFrequent?: boolean | undefined;
}

function isSql(piece: Piece): piece is Sql {
  return typeof piece === 'object' && piece !== null && !(piece instanceof Uint8Array);
}

function renderPiece(piece: Piece, dialect: Dialect, bind: (value: Value) => string): string {
  return isSql(piece) ? piece.render(dialect, bind) : bind(piece);
}

export function sql(texts: TemplateStringsArray, ...pieces: Piece[]): Sql {
  return {
    render: (dialect, bind) =>
      texts.reduce(
        (text, next, index) => text + renderPiece(pieces[index - 1] ?? null, dialect, bind) + next,
      ),
  };
}

/** Text that is part of the program, such as a table's name. Never a caller's. */
export function raw(text: string): Sql {
  return { render: () => text };
}

export function frequent(statement: Sql): Sql {
  return { render: statement.render, isFrequent: true };
}

/** A piece that each engine spells in its own way. */
export function inDialect(spell: (dialect: Dialect) => Sql): Sql {
  return { render: (dialect, bind) => spell(dialect).render(dialect, bind) };
}

export function list(pieces: readonly Piece[], separator = ', '): Sql {
  return {
    render: (dialect, bind) => pieces.map((piece) => renderPiece(piece, dialect, bind)).join(separator),
  };
}

/** `(a, b), (c, d)`, for VALUES. */
export function tuples(rows: readonly (readonly Value[])[]): Sql {
  return {
    render: (_, bind) => rows.map((row) => `(${row.map((value) => bind(value)).join(',')})`).join(','),
  };
}

export const NOTHING = raw('');

export function withPlaceholders(statement: Sql, dialect: Dialect): { text: string; values: Value[] } {
  const values: Value[] = [];
  const text = statement.render(dialect, (value) => {
    values.push(value);
    return '?';
  });
  return { text, values };
}

/** A list of keys, for the rows of `table` whose primary key starts with one. */
export interface Keys {
  readonly table: string;
  readonly columns: readonly (readonly [name: string, type: KeyType])[];
  /** The values of each column, in the order of the list. Ids are in hex. */
  readonly values: readonly (readonly (string | number)[])[];
  /** Further key columns, which have the same value in every key. */
  readonly fixed: readonly (readonly [name: string, value: number])[];
}

export type KeyType = 'id' | 'int' | 'text';

/** All the SQL that engines spell differently. `dialect.ts` says what each piece means. */
export interface Dialect {
  /** The most rows in one INSERT. */
  readonly rowsPerInsert: number;
  readonly now: Sql;
  /** Whether a DELETE can return its rows more cheaply than they can be read first. */
  readonly prefersReturning: boolean;
  /** A flag: whether a lock that NOWAIT cannot get undoes the whole transaction. */
  readonly rollsBackOnTimeout: Sql;
  lock(mode: 'share' | 'update' | 'nowait' | 'skip locked'): Sql;
  onPrimaryKey(table: string, alias?: string): Sql;
  joinByKey(kind: 'inner' | 'left', table: string, alias: string, condition: Sql): Sql;
  onIndex(table: string, index: string, alias?: string): Sql;
  deleteByRange(table: string): Sql;
  /** What follows the column list of an INSERT. */
  values(rows: readonly (readonly Value[])[]): Sql;
  onConflictUpdate(table: string, assignments: Sql): Sql;
  /** Statements that make `change`. The last has a row with `columns`, and the number of rows `changed`. */
  countChanged(change: Sql, columns: Sql): [...Sql[], Sql];
  /** Takes a lock that stands for one row of a table, until the transaction ends. */
  lockRow(table: string, id: number, mode: 'shared' | 'exclusive'): Sql;
  /** Keeps the transaction from waiting for these rows, which another may have locked or inserted. */
  neverWaitFor(rows: Sql, mode: 'shared' | 'exclusive'): Sql;
  /** Tells whether an arrival still stands without reading it, where a read makes SERIALIZABLE transactions conflict. */
  readonly writers?: {
    /** For RETURNING: names the transaction, or its part after a savepoint, that has inserted the arrival. */
    readonly ofArrival: Sql;
    /** A condition: it has been neither committed nor rolled back. */
    isOpen(writer: string): Sql;
  };
  listIntegers(expression: string): Sql;
  aggregateIds(aggregate: 'MIN' | 'MAX', column: string): Sql;
  isAmong(column: string, ids: readonly string[]): Sql;
  onlyIf(condition: Sql): Sql;
  proposed(column: string): Sql;
  sortsAfter(cursor: Record<string, Value>): Sql;
  asBytes(column: string): Sql;
  binaryColumn(column: string): Sql;
  containsBytes(column: string, bytes: Uint8Array): Sql;
  /** For FROM. The table is called `t`. */
  selectByKeys(keys: Keys): Sql;
  deleteByKeys(keys: Keys, condition: Sql | undefined): Sql;
  updateByKeys(keys: Keys, assignments: Sql, isCluster: boolean): Sql;
  /** Has a row if the table exists. */
  findTable(name: string): Sql;
  /** `table_name`, `name`, `type` and `key_place` of each column of the store's tables. */
  readonly listColumns: Sql;
  /** The `name` of each trigger. */
  readonly listTriggers: Sql;
}
