// Compiled, and never run.

import type Database from 'better-sqlite3';
import type mysql from 'mysql2/promise';
import type pg from 'pg';
import { openStore, type TransactionalHandler } from 'spoolgc';
import { is } from './same.js';

const store = await openStore('shop.db');
const transactional = { transactional: true } as const;

store.work(
  'billing',
  async (delivery, { connection }) => {
    await connection.query('INSERT INTO invoices (order_id) VALUES (?)', [await delivery.text()]);
    await connection.execute('DELETE FROM carts WHERE id = ?', [1]);
    connection.prepare('DELETE FROM carts WHERE id = ?').run(1);
    await store.publish('invoices', { body: delivery.id }, { connection });
  },
  { transactional: true, concurrency: 8 },
);

store.work<pg.Client>('billing', (_, { connection }) => is<pg.Client>()(connection), transactional);
store.work<mysql.Connection>(
  'billing',
  (_, { connection }) => store.publish('t', {}, { connection }),
  transactional,
);
store.workBatch<Database.Database>('billing', (_, { connection }) => connection.pragma('x'), transactional);
declare const annotated: TransactionalHandler<pg.PoolClient>;
store.work('billing', annotated, transactional);

const onPostgres = await openStore<{ connection: pg.Client }>('postgres://localhost/shop');
onPostgres.work('billing', (_, { connection }) => is<pg.Client>()(connection), transactional);
// @ts-expect-error pg has no such method
onPostgres.work('billing', (_, { connection }) => connection.prepare('SELECT 1'), transactional);
const onMysql = await openStore<{ connection: mysql.Connection }>('mysql://localhost/shop');
onMysql.workBatch('billing', (_, { connection }) => is<mysql.Connection>()(connection), transactional);
const onSqlite = await openStore<{ connection: Database.Database }>('shop.db');
onSqlite.work('billing', (_, { connection }) => is<Database.Database>()(connection), transactional);
