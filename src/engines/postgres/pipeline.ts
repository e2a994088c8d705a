import type { Connection, FieldDef, Submittable } from 'pg';
import type { Outcome } from '../../db/database.js';
import { IN_FAILED_TRANSACTION } from './errors.js';
import { LONGEST_PREPARED, type Statement } from './executor.js';
import { parserOf } from './values.js';

const MOST_PREPARED = 200;

/** The statements that one connection keeps prepared: the first that it has been sent twice. */
export class PreparedStatements {
  private readonly seen = new Set<string>();
  private readonly names = new Map<string, string>();
  readonly parsed = new Set<string>();

  /** Empty for one that is not kept. */
  nameOf(text: string): string {
    const known = this.names.get(text);
    if (known || text.length > LONGEST_PREPARED || this.names.size >= MOST_PREPARED) return known ?? '';
    if (this.seen.delete(text)) return this.names.set(text, `spoolgc_${this.names.size}`).get(text) ?? '';
    if (this.seen.size >= MOST_PREPARED) this.seen.clear();
    this.seen.add(text);
    return '';
  }
}

/**
 * Statements that travel together, as one of pg's custom queries. The outcome is that of the last.
 * The server skips all that follow a failure, so a COMMIT behind a failed statement never runs.
 */
export class Pipeline implements Submittable {
  private readonly rows: Record<string, unknown>[] = [];
  private fields: [name: string, parse: (text: string) => unknown][] | undefined;
  /** What the server says that the last statement did, such as `DELETE 3`. */
  private tag = '';
  private readonly parsedHere = new Set<string>();

  constructor(
    private readonly statements: readonly Statement[],
    private readonly prepared: PreparedStatements | undefined,
    private readonly resolve: (outcome: Outcome) => void,
    readonly handleError: (error: Error) => void,
  ) {}

  submit(connection: Connection): void {
    connection.stream.cork();
    for (const [index, { text, values }] of this.statements.entries()) {
      const name = this.prepared?.nameOf(text) ?? '';
      if (!name || !(this.prepared?.parsed.has(name) || this.parsedHere.has(name))) {
        // A pipeline that failed may have got as far as preparing it.
        if (name) connection.close({ type: 'S', name }, true);
        connection.parse({ name, text, types: [] }, true);
        this.parsedHere.add(name);
      }
      connection.bind({ statement: name, values }, true);
      if (index === this.statements.length - 1) connection.describe({ type: 'P', name: '' }, true);
      connection.execute({}, true);
    }
    connection.sync();
    connection.stream.uncork();
  }

  handleRowDescription({ fields }: { fields: FieldDef[] }): void {
    this.fields = fields.map((field) => [field.name, parserOf(field.dataTypeID)]);
  }

  handleDataRow({ fields: texts }: { fields: (string | null)[] }): void {
    if (!this.fields) return;
    const row: Record<string, unknown> = {};
    let index = 0;
    for (const [name, parse] of this.fields) {
      const text = texts[index++] ?? null;
      row[name] = text === null ? null : parse(text);
    }
    this.rows.push(row);
  }

  handleCommandComplete({ text }: { text: string }): void {
    this.tag = text;
  }

  handleReadyForQuery(): void {
    for (const name of this.parsedHere) this.prepared?.parsed.add(name);
    const { rows, tag } = this;
    // The COMMIT of a transaction that has failed earlier is no error to the server.
    if (tag === 'ROLLBACK' && this.statements.at(-1)?.text === 'COMMIT')
      this.handleError(Object.assign(new Error('nothing was committed'), { code: IN_FAILED_TRANSACTION }));
    else this.resolve({ rows, affected: Number(tag.slice(tag.lastIndexOf(' ') + 1)) || 0 });
  }
}
