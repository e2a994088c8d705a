// The long fault run uses this file too, so it imports nothing from vitest.
import { cpSync, existsSync, mkdtempSync, rmSync, chmodSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { createConnection } from 'mysql2/promise';
import { freePort } from './free-port.js';
import { MariaDb } from './mariadb.js';
import { waitFor } from './wait.js';

const PROVIDER = '/usr/lib/galera/libgalera_smm.so';

export interface Galera {
  nodes: MariaDb[];
  /** Starts a node that was killed, and waits until it has caught up. */
  rejoin(node: MariaDb): Promise<void>;
  stop(): Promise<void>;
}

async function isSynced({ socket }: MariaDb) {
  const connection = await createConnection({ socketPath: socket, user: 'root' });
  const [[{ Value }]] = await connection
    .query("SHOW STATUS LIKE 'wsrep_local_state_comment'")
    .finally(() => connection.end());
  return Value === 'Synced';
}

/** Three nodes on loopback. scripts/galera.sh installs what they need. */
export async function startGalera(args: readonly string[] = []): Promise<Galera> {
  const scripts = process.env.SPOOLGC_GALERA_SCRIPTS;
  if (!scripts || !existsSync(PROVIDER))
    throw new Error('Galera is not set up. Use npm run test:galera or npm run torture.');
  // The state transfer does not work as root, and another user cannot reach root's cache.
  const user = process.getuid() === 0 ? 'nobody' : undefined;
  const bin = mkdtempSync(join(tmpdir(), 'spoolgc-galera-'));
  cpSync(scripts, bin, { recursive: true, verbatimSymlinks: true });
  chmodSync(bin, 0o755);

  const ports = new Set<number>();
  while (ports.size < 12) ports.add(await freePort());
  const plans = [0, 4, 8].map((first) => [...ports].slice(first, first + 4));
  const nodes = plans.map(
    ([port, group, incremental, full], index) =>
      new MariaDb(
        port,
        [
          ...['--binlog-format=ROW', '--innodb-autoinc-lock-mode=2', '--max-connections=500', '--wsrep-on'],
          `--wsrep-provider=${PROVIDER}`,
          `--wsrep-cluster-address=gcomm://${plans.map((plan) => `127.0.0.1:${plan[1]}`)}`,
          `--wsrep-node-address=127.0.0.1:${group}`,
          '--wsrep-sst-method=rsync',
          `--wsrep-sst-receive-address=127.0.0.1:${full}`,
          `--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:${group};ist.recv_addr=127.0.0.1:${incremental}`,
          ...args,
        ],
        { user, path: `${bin}${delimiter}${process.env.PATH}`, startsEmpty: index > 0 },
      ),
  );
  async function rejoin(node: MariaDb, once: string[] = []) {
    await node.start(once);
    await waitFor(() => isSynced(node).catch(() => false), { timeout: 120_000 });
  }
  for (const node of nodes) await rejoin(node, node === nodes[0] ? ['--wsrep-new-cluster'] : []);
  return {
    nodes,
    rejoin,
    async stop() {
      await Promise.all(nodes.map((node) => node.stop()));
      rmSync(bin, { recursive: true, force: true });
    },
  };
}
