import { doBookkeeping } from './consume.js';

/** Moves the messages, their deliveries and the acknowledgements into the past, as if that much time had gone by. */
export async function letTimePass({ store, db }, ms: number) {
  await doBookkeeping(store);
  await store.runJob('rollup');
  await db.query(`UPDATE spoolgc_spool SET created_at = created_at - ${ms}`);
  await db.query(
    `UPDATE spoolgc_refs SET created_at = created_at - ${ms}, available_at = available_at - ${ms}`,
  );
  await db.query(`UPDATE spoolgc_activity SET acknowledged_at = acknowledged_at - ${ms}`);
}
