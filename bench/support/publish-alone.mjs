// Publishes to one topic after another, at random moments, and prints when each commit returned.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';
import pg from 'pg';
import { openStore } from 'spoolgc';

const { address, engine, topics, count, longestPause } = JSON.parse(process.argv[2]);
const store = await openStore(address);
const connection = await {
  SQLite: () => new Sqlite(address),
  MariaDB: () => createConnection(address),
  PostgreSQL: () => new pg.Client(address).connect(),
}[engine]();
const run = (sql) => (engine === 'SQLite' ? connection.exec(sql) : connection.query(sql));
if (engine === 'SQLite') run('PRAGMA synchronous = FULL');
const message = { body: randomBytes(1024) };

const ways = {
  'a plain publish': (topic) => store.publish(topic, message),
  async 'a publish in a transaction'(topic) {
    await run(engine === 'SQLite' ? 'BEGIN IMMEDIATE' : 'BEGIN');
    const result = await store.publish(topic, message, { connection });
    await run('COMMIT');
    return result;
  },
};

const commits = {};
let published = 0;
for (const [way, publish] of Object.entries(ways)) {
  commits[way] = [];
  for (let n = 0; n < count; n++) {
    const { id } = await publish(topics[published++ % topics.length]);
    commits[way].push({ id, at: Number(process.hrtime.bigint()) / 1e6 });
    await sleep(Math.random() * longestPause);
  }
}
console.log(JSON.stringify(commits));
await Promise.all([store.close(), engine === 'SQLite' ? connection.close() : connection.end()]);
