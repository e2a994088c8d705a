import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { changeAddress } from './mysql-address.js';
import { findPostgresProgram, unprivileged } from './postgres.js';
import { waitFor } from './wait.js';

export interface PgBouncer {
  /** The target's address, with PgBouncer's host and port. */
  address: string;
  stop(): Promise<void>;
}

/** A PgBouncer in transaction mode on loopback, in front of every database of the server at this address. */
export async function startPgBouncer(
  address: string,
  settings: Record<string, string | number> = {},
): Promise<PgBouncer> {
  const target = new URL(address);
  const port = await freePort();
  const dir = mkdtempSync(join(tmpdir(), 'spoolgc-pgbouncer-'));
  chmodSync(dir, 0o755);
  const [users, ini] = [join(dir, 'users.txt'), join(dir, 'pgbouncer.ini')];
  const all = {
    listen_addr: '127.0.0.1',
    listen_port: port,
    unix_socket_dir: '',
    pool_mode: 'transaction',
    auth_type: 'trust',
    auth_file: users,
    log_connections: 0,
    log_disconnections: 0,
    ...settings,
  };
  writeFileSync(users, `"${decodeURIComponent(target.username)}" "${decodeURIComponent(target.password)}"\n`);
  const lines = Object.entries(all).map(([name, value]) => `${name} = ${value}`);
  writeFileSync(
    ini,
    ['[databases]', `* = host=${target.hostname} port=${target.port}`, '[pgbouncer]', ...lines, ''].join(
      '\n',
    ),
  );

  const child = spawn(findPostgresProgram('pgbouncer'), [ini], {
    ...unprivileged(),
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  let log = '';
  child.stderr.on('data', (text) => (log = (log + text).slice(-10_000)));
  const exited = once(child, 'close');
  function remove() {
    process.off('exit', remove);
    child.kill('SIGKILL');
    rmSync(dir, { recursive: true, force: true });
  }
  process.once('exit', remove);
  await waitFor(() => {
    if (child.exitCode !== null) throw new Error(`pgbouncer did not start.\n${log}`);
    return log.includes('process up');
  });
  return {
    address: changeAddress(address, { host: `127.0.0.1:${port}` }),
    async stop() {
      remove();
      await exited;
    },
  };
}
