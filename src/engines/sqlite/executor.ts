import type { Database as Handle, Statement } from 'better-sqlite3';
import type { Executor } from '../../db/database.js';
import { withPlaceholders } from '../../db/sql.js';
import { sqliteDialect } from './dialect.js';
import { sqliteFailure } from './errors.js';

const MOST_CACHED_STATEMENTS = 500;

const statementCaches = new WeakMap<Handle, Map<string, Statement>>();

function prepared(handle: Handle, text: string): Statement {
  let cache = statementCaches.get(handle);
  if (!cache || cache.size > MOST_CACHED_STATEMENTS)
    statementCaches.set(handle, (cache = new Map<string, Statement>()));
  let statement = cache.get(text);
  // SQLite compiles a statement anew for each run if its LIMIT is a bare parameter.
  if (!statement) cache.set(text, (statement = handle.prepare(text.replaceAll('LIMIT ?', 'LIMIT +?'))));
  return statement;
}

export function sqliteExecutor(handle: Handle, store: string): Executor {
  return {
    run(statement) {
      const { text, values } = withPlaceholders(statement, sqliteDialect);
      try {
        // As a statement, this would be stepped once, and free one page.
        if (text.startsWith('PRAGMA incremental_vacuum'))
          return (handle.exec(text), { rows: [], affected: 0 });
        const compiled = prepared(handle, text);
        return compiled.reader
          ? { rows: compiled.all(values) as Record<string, unknown>[], affected: 0 }
          : { rows: [], affected: compiled.run(values).changes };
      } catch (error) {
        throw sqliteFailure(error, store);
      }
    },
  };
}
