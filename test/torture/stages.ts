import { execFileSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { createConnection } from 'mysql2/promise';
import type { Query } from '../support/driver.js';
import { startGalera } from '../support/galera.js';
import { startMariaDb, type MariaDb } from '../support/mariadb.js';
import { startProxy } from '../support/proxy.js';
import { networkFaults } from './network-faults.js';
import { postgresStage } from './postgres-stage.js';
import type { Actor } from './troupe.js';

export interface Fault {
  /** How often it is chosen, compared with the others. */
  weight: number;
  /** Resolves once the fault is over. False if it did not come about. */
  cause(random, actors: Actor[]): Promise<unknown>;
}

/** Where a fault run takes place. */
export interface Stage {
  /** For the harness itself. */
  address: string;
  /** For the actors, through whatever the faults act on. */
  addresses: string[];
  query: Query;
  faults: Record<string, Fault>;
  close(): Promise<unknown>;
}

const DISK_FULL_FOR = 1_000;

async function sqliteStage(dir: string): Promise<Stage> {
  const address = join(dir, 'store.db');
  const limitFiles = (actors: Actor[], limit: string) => {
    for (const { child } of actors) {
      try {
        execFileSync('prlimit', [`--pid=${child.pid}`, `--fsize=${limit}:`], { stdio: 'ignore' });
      } catch {
        // It has just ended.
      }
    }
  };
  return {
    address,
    addresses: [address],
    async query(statement) {
      const db = new Sqlite(address);
      try {
        const prepared = db.prepare(statement);
        return prepared.reader ? prepared.all() : (prepared.run(), []);
      } finally {
        db.close();
      }
    },
    faults: {
      'disk full': {
        weight: 4,
        async cause(_, actors) {
          // No file may be written beyond this, which leaves room for the ledger alone.
          limitFiles(actors, String(statSync(join(dir, 'ledger')).size + 100_000));
          await sleep(DISK_FULL_FOR);
          limitFiles(actors, 'unlimited');
        },
      },
    },
    close: async () => {},
  };
}

function queryOn(server: MariaDb): Query {
  return async (statement) => {
    const connection = await createConnection({
      socketPath: server.socket,
      user: 'root',
      multipleStatements: true,
    });
    const [results] = await connection
      .query(`USE torture; SET wsrep_sync_wait = 1; ${statement}`)
      .finally(() => connection.end());
    return results.at(-1);
  };
}

async function killSession(server: MariaDb, random) {
  const query = queryOn(server);
  const sessions = await query(
    "SELECT id FROM information_schema.processlist WHERE db = 'torture' AND host LIKE '%:%'",
  );
  return sessions.length > 0 && query(`KILL ${random.oneOf(sessions).id}`).catch(() => false);
}

async function serverStage(
  servers: MariaDb[],
  faults: Stage['faults'],
  stop: () => Promise<unknown>,
): Promise<Stage> {
  const proxies = await Promise.all(
    [0, 1, 2].map((n) => startProxy(`${servers[n % servers.length].address}/torture`)),
  );
  return {
    address: `${servers[0].address}/torture`,
    addresses: proxies.map(({ address }) => address),
    query: queryOn(servers[0]),
    faults: { ...networkFaults(proxies, (random) => killSession(random.oneOf(servers), random)), ...faults },
    close: () => Promise.all([...proxies.map((proxy) => proxy.close()), stop()]),
  };
}

/** The server's files may not grow past a cap, which ballast then uses up. */
async function mariaDbStage(dir: string, isShort: boolean): Promise<Stage> {
  let megabytes = isShort ? 100 : 200;
  const cap = () => `--innodb-data-file-path=ibdata1:12M:autoextend:max:${megabytes}M`;
  const server = await startMariaDb({
    args: ['--innodb-file-per-table=0', cap(), '--innodb-autoextend-increment=8'],
    parent: dir,
  });
  const query = queryOn(server);
  const restart = () => server.kill().then(() => server.start([cap()]));
  async function fillDisk() {
    await query('CREATE TABLE IF NOT EXISTS ballast (id INT AUTO_INCREMENT PRIMARY KEY, data LONGBLOB)');
    for (const size of [4_000_000, 200_000, 10_000]) {
      const isFull = (error) => (error.errno === 1114 || error.fatal ? false : Promise.reject(error));
      while (await query(`INSERT INTO ballast (data) VALUES (REPEAT('x', ${size}))`).catch(isFull));
    }
    await sleep(DISK_FULL_FOR);
    await query('DROP TABLE ballast').catch(async () => {
      // A full server may crash, or lack the room even to drop a table. Then it needs more disk.
      megabytes += 32;
      await restart();
      await query('DROP TABLE IF EXISTS ballast');
    });
  }
  const faults = {
    'server killed': { weight: 2, cause: restart },
    'disk full': { weight: 1, cause: fillDisk },
  };
  return serverStage([server], faults, () => server.stop());
}

async function galeraStage(): Promise<Stage> {
  const { nodes, rejoin, stop } = await startGalera();
  async function killNode(random) {
    const node = random.oneOf(nodes);
    await node.kill();
    await rejoin(node);
  }
  return serverStage(nodes, { 'node killed and rejoined': { weight: 1, cause: killNode } }, stop);
}

export const STAGES = {
  sqlite: sqliteStage,
  mariadb: mariaDbStage,
  galera: galeraStage,
  postgres: postgresStage,
};
