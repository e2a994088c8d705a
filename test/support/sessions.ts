import type { Query } from './driver.js';

/**
 * The other sessions in a database of MySQL or MariaDB, by default the current one. On MySQL a read of
 * information_schema.processlist fails whenever any session on the server is running a statement with bytes in it.
 */
export async function otherSessions(query: Query, database?: string) {
  const name = database ?? (await query('SELECT DATABASE() AS name'))[0].name;
  const rows = await query('SHOW FULL PROCESSLIST');
  return rows
    .filter(({ db, Info }) => db === name && Info !== 'SHOW FULL PROCESSLIST')
    .map(({ Id, State, Time, Info }) => ({
      id: Number(Id),
      state: String(State ?? ''),
      seconds: Number(Time),
      statement: String(Info ?? ''),
    }));
}

type Session = Awaited<ReturnType<typeof otherSessions>>[number];

export const sessionsWhere = async (db: { query: Query }, matches: (session: Session) => boolean) =>
  (await otherSessions(db.query)).filter(matches);
