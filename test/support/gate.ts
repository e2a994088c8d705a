import { sessionsWhere } from './sessions.js';
import { waitFor } from './wait.js';

async function closeGateOnPostgres(db) {
  const keeper = await db.begin();
  await keeper.query('SELECT pg_advisory_xact_lock(1)');
  await db.query(`CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
                    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN OLD; END';
                  CREATE TRIGGER gate BEFORE DELETE ON spoolgc_spool FOR EACH ROW EXECUTE FUNCTION gate()`);
  const waiting =
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
  return { reached: () => waitFor(async () => (await db.query(waiting)).length), open: keeper.rollback };
}

/** On a server, makes a purge wait in the middle of its batch until the gate opens. */
export async function closeGate(db) {
  if (db.address.startsWith('postgres:')) return closeGateOnPostgres(db);
  const keeper = await db.begin();
  await keeper.query('SELECT GET_LOCK(DATABASE(), 0)');
  await db.query(`CREATE TRIGGER gate BEFORE DELETE ON spoolgc_spool FOR EACH ROW
                  SET @passed = GET_LOCK(DATABASE(), 60) + RELEASE_LOCK(DATABASE())`);
  return {
    reached: () =>
      waitFor(async () => (await sessionsWhere(db, ({ state }) => state === 'User lock')).length),
    open: () => keeper.query('SELECT RELEASE_LOCK(DATABASE())'),
  };
}
