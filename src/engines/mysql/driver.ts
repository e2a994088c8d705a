import type mysql2 from 'mysql2';

let loaded: typeof mysql2 | undefined;

/** Loaded on demand, so that a program on another engine starts without it. */
export async function loadMysqlDriver(): Promise<void> {
  loaded ??= (await import('mysql2')).default;
}

/** For once a store has been opened. */
export function mysqlDriver(): typeof mysql2 {
  return loaded as typeof mysql2;
}
