import { freshStore } from '../support/engines.js';

export const SILENT = { debug() {}, info() {}, warn() {}, error() {} };

export const startDaemonIn = (store) => store.startCollector({ schedule: '* * * * * *', logger: SILENT });

const EFFECTS = {
  sqlite: {
    target: { statement: 'INSERT INTO effects (n, note) VALUES (:n, :note)' },
    statements: [
      'CREATE TABLE effects (seq INTEGER PRIMARY KEY, n INTEGER NOT NULL, note TEXT, CHECK (n <> 13))',
    ],
  },
  mysql: {
    target: { procedure: 'note_it' },
    statements: [
      'CREATE TABLE effects (seq INT AUTO_INCREMENT PRIMARY KEY, n BIGINT NOT NULL, note TEXT CHARSET utf8mb4, CHECK (n <> 13))',
      'CREATE PROCEDURE note_it(n BIGINT, note TEXT CHARSET utf8mb4) INSERT INTO effects (n, note) VALUES (n, note)',
    ],
  },
  postgres: {
    target: { procedure: 'note_it' },
    statements: [
      'CREATE TABLE effects (seq int GENERATED ALWAYS AS IDENTITY, n bigint NOT NULL, note text, CHECK (n <> 13))',
      "CREATE PROCEDURE note_it(n bigint, note text) LANGUAGE sql AS 'INSERT INTO effects (n, note) VALUES (n, note)'",
    ],
  },
};

/** A store with the broker on, and a table `effects` in which calls leave their mark. */
export async function brokerStore(engine) {
  const { store, db } = await freshStore(engine);
  const { target, statements } = EFFECTS[db.address.match(/^(mysql|postgres):/)?.[1] ?? 'sqlite'];
  await store.broker.enable();
  for (const statement of statements) await db.query(statement);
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
