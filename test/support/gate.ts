import { waitFor } from './wait.js';

export const sessionsWhere = (db, condition) =>
  db.query(`SELECT id AS id FROM information_schema.processlist WHERE db = DATABASE() AND ${condition}`);

/** On MySQL, makes a purge wait in the middle of its batch until the gate opens. */
export async function closeGate(db) {
  const keeper = await db.begin();
  await keeper.query('SELECT GET_LOCK(DATABASE(), 0)');
  await db.query(`CREATE TRIGGER gate BEFORE DELETE ON spoolgc_spool FOR EACH ROW
                  SET @passed = GET_LOCK(DATABASE(), 60) + RELEASE_LOCK(DATABASE())`);
  return {
    reached: () => waitFor(async () => (await sessionsWhere(db, "state = 'User lock'")).length),
    open: () => keeper.query('SELECT RELEASE_LOCK(DATABASE())'),
  };
}
