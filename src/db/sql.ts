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

/** A list of keys, for the rows of `table` whose primary key starts with one. The keys are JSON, with text in hex. */
export interface Keys {
  readonly table: string;
  readonly columns: readonly (readonly [name: string, type: KeyType])[];
  readonly json: string;
  /** Further key columns, which have the same value in every key. */
  readonly fixed: readonly (readonly [name: string, value: number])[];
  /** The same as a condition. */
  spelledOut(): Sql;
}

export type KeyType = 'id' | 'int' | 'text';

/** All the SQL that engines spell differently. `dialect.ts` says what each piece means. */
export interface Dialect {
  /** The most rows in one INSERT. */
  readonly rowsPerInsert: number;
  readonly now: Sql;
  readonly rowsJustChanged: Sql;
  readonly joinInOrder: Sql;
  lock(mode: 'update' | 'share' | 'nowait' | 'skip locked'): Sql;
  onPrimaryKey(table: string, alias?: string): Sql;
  useIndex(name: string): Sql;
  deleteByRange(table: string): Sql;
  deleteSome(table: string, key: readonly string[], limit: number): Sql;
  onConflictUpdate(assignments: Sql): Sql;
  onlyIf(condition: Sql): Sql;
  proposed(column: string): Sql;
  sortsAfter(cursor: Record<string, Value>): Sql;
  asBytes(column: string): Sql;
  binaryColumn(column: string): Sql;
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
