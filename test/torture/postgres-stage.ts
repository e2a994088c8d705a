import { dirname } from 'node:path';
import pg from 'pg';
import type { Query } from '../support/driver.js';
import { queryOnPostgres } from '../support/postgres-driver.js';
import { startPostgres, type Postgres } from '../support/postgres.js';
import { startProxy } from '../support/proxy.js';
import { waitFor } from '../support/wait.js';
import { networkFaults } from './network-faults.js';
import type { Stage } from './stages.js';

const SETTINGS = {
  synchronous_standby_names: '*',
  wal_keep_size: '1GB',
  wal_retrieve_retry_interval: '100ms',
};
const RECOVERY = { timeout: 120_000 };

/** A primary with a synchronous replica, which a failover promotes and gives a replica of its own. */
export async function postgresStage(dir: string): Promise<Stage> {
  let primary = await startPostgres(SETTINGS, dirname(dir));
  let replica: Postgres = await primary.startReplica();
  const proxies = await Promise.all([0, 1, 2, 3].map(() => startProxy(`${primary.address}/torture`)));
  const [forHarness, ...forActors] = proxies;

  const query: Query = async (statement) => {
    const client = new pg.Client({ connectionString: `${primary.address}/torture` }).on('error', () => {});
    await client.connect();
    return queryOnPostgres(client)(statement).finally(() => client.end());
  };
  const replicates = () =>
    waitFor(
      () =>
        query("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'").then(
          (rows) => rows.length > 0,
          () => false,
        ),
      RECOVERY,
    );
  const sessions = () =>
    query(`SELECT pid FROM pg_stat_activity
           WHERE datname = 'torture' AND backend_type = 'client backend' AND pid <> pg_backend_pid()`);

  async function killSession(random) {
    const all = await sessions();
    return all.length > 0 && query(`SELECT pg_terminate_backend(${random.oneOf(all).pid})`);
  }

  /** The server then ends all the others, and recovers as from a crash. */
  async function killBackend() {
    const client = new pg.Client({ connectionString: `${primary.address}/torture` }).on('error', () => {});
    await client.connect();
    const { rows } = await client.query(
      'SELECT pg_backend_pid() AS pid, (SELECT pid FROM pg_stat_replication) AS sender',
    );
    const [{ pid, sender }] = rows;
    process.kill(pid, 'SIGKILL');
    await waitFor(
      () =>
        query(`SELECT 1 FROM pg_stat_replication WHERE pid <> ${sender}`).then(
          (found) => found.length > 0,
          () => false,
        ),
      RECOVERY,
    );
    await replicates();
  }

  const restartAfter = (kill: () => Promise<void>) => async () => {
    await kill();
    await primary.start();
    await replicates();
  };

  async function failOver() {
    await primary.killOutright();
    primary.remove();
    primary = replica;
    await primary.promote();
    for (const proxy of proxies) proxy.retarget(primary.port);
    replica = await primary.startReplica();
    await replicates();
  }

  return {
    address: forHarness.address,
    addresses: forActors.map(({ address }) => address),
    query,
    faults: {
      ...networkFaults(forActors, killSession),
      'server process killed': { weight: 2, cause: killBackend },
      'server shut down at once': { weight: 2, cause: restartAfter(() => primary.kill()) },
      'server killed': { weight: 2, cause: restartAfter(() => primary.killOutright()) },
      failover: { weight: 2, cause: failOver },
    },
    close: () => Promise.all([...proxies.map((proxy) => proxy.close()), primary.stop(), replica.stop()]),
  };
}
