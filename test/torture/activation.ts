import type { Store } from 'spoolgc';
import { ACTIVATION } from './constants.mjs';
import type { Stage } from './stages.js';

// No key forbids a mark twice, so a call that took effect twice shows.
const MYSQL = [
  'CREATE TABLE effects (id INT AUTO_INCREMENT PRIMARY KEY, mark TEXT)',
  `CREATE PROCEDURE ${ACTIVATION}(given TEXT) INSERT INTO effects (mark) VALUES (given)`,
];
const SCHEMAS = {
  sqlite: ['CREATE TABLE effects (mark TEXT)'],
  mariadb: MYSQL,
  galera: MYSQL,
  postgres: [
    'CREATE TABLE effects (mark text)',
    `CREATE PROCEDURE ${ACTIVATION}(given text) LANGUAGE sql AS 'INSERT INTO effects VALUES (given)'`,
  ],
};

export async function activate(store: Store, { query }: Stage, engine: keyof typeof SCHEMAS, terms) {
  for (const statement of SCHEMAS[engine]) await query(statement);
  await store.broker.enable();
  await store.broker.activate(ACTIVATION, {
    ...terms,
    maxReaders: 2,
    ...(engine === 'sqlite' && { statement: 'INSERT INTO effects (mark) VALUES (:given)' }),
  });
}

/** The mark of each call that took effect, as often as it did. */
export async function readEffects({ query }: Stage): Promise<string[]> {
  return (await query('SELECT mark FROM effects')).map(({ mark }) => mark).sort();
}

export async function isInboxEmpty({ query }: Stage): Promise<boolean> {
  return (await query('SELECT 1 FROM spoolgc_inbox LIMIT 1')).length === 0;
}
