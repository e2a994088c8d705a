import { createConnection } from 'mysql2/promise';
import type { TestProject } from 'vitest/node';
import { installMariaDbOnce, NOT_DURABLE, startMariaDb } from './mariadb.js';
import { connectionOptions } from './mysql-address.js';
import { POSTGRES_NOT_DURABLE, startPostgres } from './postgres.js';
import { scratchFolder } from './scratch.js';

declare module 'vitest' {
  interface ProvidedContext {
    mysqlServer: string;
    postgresServer: string;
  }
}

/** Gives the whole run one server of each kind, on which each test creates a database of its own. */
export default async function setup(project: TestProject) {
  // Each Node process would read these certificates at its start, and only a server of the user's can need them.
  if (!process.env.SPOOLGC_TEST_MYSQL && !process.env.SPOOLGC_TEST_POSTGRES)
    delete process.env.NODE_EXTRA_CA_CERTS;
  const stops = await Promise.all([provideMysql(project), providePostgres(project)]);
  return () => Promise.all(stops.map((stop) => stop?.()));
}

export async function providePostgres(project: TestProject) {
  const given = process.env.SPOOLGC_TEST_POSTGRES;
  const server = given
    ? undefined
    : await startPostgres({ ...POSTGRES_NOT_DURABLE, max_connections: '500' }, scratchFolder());
  project.provide('postgresServer', given ?? server!.address);
  return () => server?.stop();
}

async function provideMysql(project: TestProject) {
  await installMariaDbOnce(scratchFolder());
  const given = process.env.SPOOLGC_TEST_MYSQL;
  if (given) {
    await checkServer(given);
    project.provide('mysqlServer', given);
    return;
  }
  const server = await startMariaDb({
    args: [...NOT_DURABLE, '--max-connections=500'],
    parent: scratchFolder(),
  });
  project.provide('mysqlServer', server.address);
  return () => server.stop();
}

async function checkServer(address: string) {
  try {
    const connection = await createConnection(connectionOptions(address));
    await connection.end();
  } catch (error) {
    // eslint-disable-next-line preserve-caught-error -- a URL error carries the address, password included
    throw new Error(
      `Cannot use the server in SPOOLGC_TEST_MYSQL: ${(error as Error).message}. ` +
        'Set it to mysql://user:password@host:port, for a user who may create databases, or unset it.',
    );
  }
}
