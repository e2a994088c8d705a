import { freshStore } from '../support/engines.js';

export const SILENT = { debug() {}, info() {}, warn() {}, error() {} };

export const startDaemonIn = (store) => store.startCollector({ schedule: '* * * * * *', logger: SILENT });

/** A store with the broker on, and a table `effects` in which calls leave their mark. */
export async function brokerStore(engine) {
  const { store, db } = await freshStore(engine);
  const isMysql = db.address.startsWith('mysql:');
  await store.broker.enable();
  await db.query(
    isMysql
      ? 'CREATE TABLE effects (seq INT AUTO_INCREMENT PRIMARY KEY, n BIGINT NOT NULL, note TEXT CHARSET utf8mb4, CHECK (n <> 13))'
      : 'CREATE TABLE effects (seq INTEGER PRIMARY KEY, n INTEGER NOT NULL, note TEXT, CHECK (n <> 13))',
  );
  if (isMysql) {
    await db.query(
      'CREATE PROCEDURE note_it(n BIGINT, note TEXT CHARSET utf8mb4) INSERT INTO effects (n, note) VALUES (n, note)',
    );
  }
  const target = isMysql
    ? { procedure: 'note_it' }
    : { statement: 'INSERT INTO effects (n, note) VALUES (:n, :note)' };
  return {
    store,
    db,
    /** Binds `name` to what inserts `n` and `note` into `effects`. */
    activate: (name, options = {}) => store.broker.activate(name, { ...target, ...options }),
    queueCalls: (name, numbers) =>
      db.query(
        `INSERT INTO spoolgc_inbox (topic, body) VALUES ${numbers.map((n) => `('call:${name}', '{"n": ${n}, "note": null}')`)}`,
      ),
    effects: async () => (await db.query('SELECT n FROM effects ORDER BY seq')).map(({ n }) => n),
  };
}
