// The benchmarks use this file too, so it imports nothing from vitest.
import { execFile, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { cp } from 'node:fs/promises';
import { tmpdir, userInfo } from 'node:os';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { createConnection } from 'mysql2/promise';
import { freePort } from './free-port.js';
import { waitFor } from './wait.js';

/** Arguments that trade crash safety for speed and change nothing that a client can see. */
export const NOT_DURABLE = [
  '--innodb-flush-log-at-trx-commit=0',
  '--innodb-doublewrite=0',
  '--debug-no-sync',
];

const PORT_ATTEMPTS = 3;
const START_TIMEOUT_MS = 120_000;

/** Starts a private server on loopback, with MariaDB's own defaults apart from `args`. */
export async function startMariaDb({
  args = [],
  parent,
}: { args?: readonly string[]; parent?: string } = {}): Promise<MariaDb> {
  for (let attempt = 1; ; attempt++) {
    const server = new MariaDb(await freePort(), args, { parent });
    try {
      await server.start();
      return server;
    } catch (error) {
      server.remove();
      // Another process may take the port between our choosing it and the server binding it.
      if (attempt === PORT_ATTEMPTS || !String(error).includes('Address already in use')) throw error;
    }
  }
}

interface ServerOptions {
  /** The folder in which it makes its own. */
  parent?: string;
  /** Runs as this user, and not as the current one. */
  user?: string;
  /** Its PATH. */
  path?: string;
  /** For a Galera node, which gets its data from another. */
  startsEmpty?: boolean;
}

export class MariaDb {
  readonly #dir: string;
  readonly #log: string;
  readonly #args: readonly string[];
  readonly #options: ServerOptions;
  #process?: ChildProcess;

  readonly dataDir: string;
  readonly socket: string;
  readonly port: number;
  readonly address: string;

  constructor(port: number, args: readonly string[], options: ServerOptions = {}) {
    this.#options = options;
    this.#dir = mkdtempSync(join(options.parent ?? tmpdir(), 'spoolgc-mariadb-'));
    this.#log = join(this.#dir, 'error.log');
    this.dataDir = join(this.#dir, 'data');
    this.socket = join(this.#dir, 'socket');
    this.port = port;
    this.address = `mysql://root@127.0.0.1:${port}`;
    this.#args = args;
    mkdirSync(join(this.#dir, 'tmp'));
    // mariadbd ignores Ctrl-C and would outlive us.
    process.once('exit', this.remove);
  }

  /** Starts the server; after kill() or shutDown(), on the same data and port. */
  async start(onceOnly: readonly string[] = []): Promise<void> {
    if (this.#running) throw new Error('The server is already running.');
    const mariadbd = findProgram('mariadbd');
    const common = ['--no-defaults', `--datadir=${this.dataDir}`, `--tmpdir=${join(this.#dir, 'tmp')}`];
    const { user = userInfo().username, path = process.env.PATH, startsEmpty } = this.#options;
    if (!existsSync(this.dataDir)) {
      const layout = this.#args.filter((arg) => arg.startsWith('--innodb-data-file-path'));
      const installed = process.env.SPOOLGC_TEST_MARIADB_DATA;
      if (startsEmpty) mkdirSync(this.dataDir);
      else if (installed && layout.length === 0) await cp(installed, this.dataDir, { recursive: true });
      else await install([...common, ...layout]);
      if (this.#options.user) await promisify(execFile)('chown', ['-R', user, this.#dir]);
    }

    const args = [
      ...common,
      `--user=${user}`,
      '--bind-address=127.0.0.1',
      `--port=${this.port}`,
      `--socket=${this.socket}`,
      `--pid-file=${join(this.#dir, 'pid')}`,
      `--log-error=${this.#log}`,
      ...this.#args,
      ...onceOnly,
    ];
    this.#process = spawn(mariadbd, args, {
      stdio: 'ignore',
      cwd: this.#dir,
      env: { ...process.env, PATH: path },
    });
    await once(this.#process, 'spawn');
    await waitFor(() => this.#answers(), { timeout: START_TIMEOUT_MS });
  }

  /** Crashes the server with SIGKILL and keeps its data. */
  kill(): Promise<void> {
    return this.#signal('SIGKILL');
  }

  /** Shuts the server down cleanly and keeps its data. */
  shutDown(): Promise<void> {
    return this.#signal('SIGTERM');
  }

  /** Ends the server for good and removes its files. */
  async stop(): Promise<void> {
    await this.kill();
    this.remove();
  }

  /** stop() for where nothing can be awaited. */
  readonly remove = (): void => {
    process.off('exit', this.remove);
    this.#process?.kill('SIGKILL');
    rmSync(this.#dir, { recursive: true, force: true, maxRetries: 3 });
  };

  get #running(): boolean {
    return this.#process?.exitCode === null && this.#process.signalCode === null;
  }

  async #signal(name: NodeJS.Signals): Promise<void> {
    if (!this.#process || !this.#running) return;
    this.#process.kill(name);
    await once(this.#process, 'exit');
  }

  async #answers(): Promise<boolean> {
    if (!this.#running) {
      throw new Error(`mariadbd did not start.\n${existsSync(this.#log) ? readFileSync(this.#log) : ''}`);
    }
    try {
      // By its socket, because whatever answers on the port may be someone else's server.
      const connection = await createConnection({ socketPath: this.socket, user: 'root' });
      await connection.end();
      return true;
    } catch {
      return false;
    }
  }
}

/** Servers that this process and its children start from now on copy their data. */
export async function installMariaDbOnce(parent: string): Promise<void> {
  const dir = mkdtempSync(join(parent, 'spoolgc-mariadb-'));
  process.once('exit', () => rmSync(dir, { recursive: true, force: true }));
  await install(['--no-defaults', `--datadir=${join(dir, 'data')}`, `--tmpdir=${dir}`]);
  process.env.SPOOLGC_TEST_MARIADB_DATA = join(dir, 'data');
}

async function install(args: string[]): Promise<void> {
  await promisify(execFile)(findProgram('mariadb-install-db'), [
    ...args,
    ...NOT_DURABLE,
    '--auth-root-authentication-method=normal',
    '--skip-test-db',
  ]);
}

function findProgram(name: string): string {
  // Debian keeps servers in /usr/sbin, off an ordinary user's PATH.
  const dirs = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];
  const found = dirs.map((dir) => join(dir, name)).find((file) => existsSync(file));
  if (found) return found;
  throw new Error(
    `${name} was not found. Install MariaDB (on Debian, npm test installs mariadb-server-core and ` +
      'mariadb-client-core), or set SPOOLGC_TEST_MYSQL to the mysql:// address of a server.',
  );
}
