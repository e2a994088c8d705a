import pg from 'pg';
import { POSTGRES_NOT_DURABLE, startPostgres, type Postgres } from '../../test/support/postgres.js';
import type { Bed, Client } from './beds.js';
import { dataFolder, isRehearsal } from './rehearsal.js';

/** As much memory as MariaDB has. Commits are durable, which is the default. */
const SETTINGS = { shared_buffers: '6GB', max_wal_size: '4GB' };

let server: Promise<Postgres> | undefined;
let databases = 0;

export async function stopPostgres(): Promise<void> {
  await (await server)?.stop();
}

export async function connectPostgres(address: string): Promise<pg.Client> {
  const client = new pg.Client({ connectionString: address }).on('error', () => {});
  await client.connect();
  return client;
}

async function connect(address: string): Promise<Client> {
  const client = await connectPostgres(address);
  return { query: async (sql) => (await client.query(sql)).rows, close: () => client.end() };
}

export async function postgresBed(): Promise<Bed> {
  const { address: base } = await (server ??= startPostgres(
    isRehearsal ? POSTGRES_NOT_DURABLE : SETTINGS,
    dataFolder,
  ));
  const name = `bench_${++databases}`;
  async function run(database: string, ...statements: string[]) {
    const client = await connect(`${base}/${database}`);
    for (const statement of statements) await client.query(statement);
    await client.close();
  }
  await run('postgres', `CREATE DATABASE ${name}`);
  const bed: Bed = {
    engine: 'PostgreSQL',
    address: `${base}/${name}`,
    connect: () => connect(bed.address),
    save: () =>
      bed
        .settle()
        .then(() => run('postgres', `CREATE DATABASE saved_${name} TEMPLATE ${name} STRATEGY FILE_COPY`)),
    async restore() {
      await run(
        'postgres',
        `DROP DATABASE ${name}`,
        `CREATE DATABASE ${name} TEMPLATE saved_${name} STRATEGY FILE_COPY`,
      );
      await run(
        name,
        'CREATE EXTENSION IF NOT EXISTS pg_prewarm',
        "SELECT pg_prewarm(oid) FROM pg_class WHERE relname LIKE 'spoolgc%' AND relkind IN ('r', 'i')",
      );
    },
    settle: async () => (isRehearsal ? undefined : run(name, 'VACUUM ANALYZE', 'CHECKPOINT')),
    drop: () =>
      run('postgres', `DROP DATABASE ${name} WITH (FORCE)`, `DROP DATABASE IF EXISTS saved_${name}`),
  };
  return bed;
}

/** Of all tables, or of all indexes. */
export async function bytesIn(
  bed: Bed,
  what: 'table' | 'indexes' | 'total_relation' = 'total_relation',
): Promise<number> {
  const client = await bed.connect();
  const [{ bytes }] = await client.query(
    `SELECT SUM(pg_${what}_size(relid)) AS bytes FROM pg_stat_user_tables`,
  );
  await client.close();
  return Number(bytes);
}
