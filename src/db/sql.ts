export type Engine = 'mysql' | 'sqlite';
export type Value = string | number | null | Uint8Array;

type Piece = Value | Sql;

/** A statement, or part of one, with its values kept apart from its text. */
export interface Sql {
  /** The text for `engine`, with whatever `bind` returns in the place of each value. */
  readonly render: (engine: Engine, bind: (value: Value) => string) => string;
  /** True if it is sent for every message, so that a connection had better keep it prepared. */
  readonly isFrequent?: boolean | undefined;
}

function isSql(piece: Piece): piece is Sql {
  return typeof piece === 'object' && piece !== null && !(piece instanceof Uint8Array);
}

function renderPiece(piece: Piece, engine: Engine, bind: (value: Value) => string): string {
  return isSql(piece) ? piece.render(engine, bind) : bind(piece);
}

export function sql(texts: TemplateStringsArray, ...pieces: Piece[]): Sql {
  return {
    render: (engine, bind) =>
      texts.reduce((text, next, index) => text + renderPiece(pieces[index - 1] ?? null, engine, bind) + next),
  };
}

/** Text that is part of the program, such as a table's name. Never a caller's. */
export function raw(text: string): Sql {
  return { render: () => text };
}

export function frequent(statement: Sql): Sql {
  return { render: statement.render, isFrequent: true };
}

export function byEngine(choices: Record<Engine, Sql>): Sql {
  return { render: (engine, bind) => choices[engine].render(engine, bind) };
}

export function list(pieces: readonly Piece[], separator = ', '): Sql {
  return {
    render: (engine, bind) => pieces.map((piece) => renderPiece(piece, engine, bind)).join(separator),
  };
}

/** `(a, b), (c, d)`, for VALUES. */
export function tuples(rows: readonly (readonly Value[])[]): Sql {
  return {
    render: (_, bind) => rows.map((row) => `(${row.map((value) => bind(value)).join(',')})`).join(','),
  };
}

export const NOTHING = raw('');

export function withPlaceholders(statement: Sql, engine: Engine): { text: string; values: Value[] } {
  const values: Value[] = [];
  const text = statement.render(engine, (value) => {
    values.push(value);
    return '?';
  });
  return { text, values };
}
