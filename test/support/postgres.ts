// The benchmarks use this file too, so it imports nothing from vitest.
import { execFile, execFileSync, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { freePort } from './free-port.js';
import { waitFor } from './wait.js';

/** Settings that trade crash safety for speed and change nothing that a client can see. */
export const POSTGRES_NOT_DURABLE = { fsync: 'off', full_page_writes: 'off' };

const DEBIAN_FOLDER = '/usr/lib/postgresql';

export function findPostgresProgram(name: string): string {
  const versions = existsSync(DEBIAN_FOLDER) ? readdirSync(DEBIAN_FOLDER).sort().reverse() : [];
  const dirs = [
    ...(process.env.SPOOLGC_TEST_POSTGRES_BIN ?? '').split(delimiter),
    ...versions.map((version) => join(DEBIAN_FOLDER, version, 'bin')),
    ...(process.env.PATH ?? '').split(delimiter),
    '/usr/sbin',
  ];
  const found = dirs
    .filter(Boolean)
    .map((dir) => join(dir, name))
    .find((file) => existsSync(file));
  if (found) return found;
  throw new Error(`${name} was not found. Install PostgreSQL and PgBouncer; on Debian, npm test does.`);
}

/** PostgreSQL and PgBouncer refuse to run as root. */
export function unprivileged(): { uid?: number; gid?: number } {
  if (process.getuid?.() !== 0) return {};
  const idOf = (flag: string) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: idOf('-u'), gid: idOf('-g') };
}

/** Starts a private server on loopback, with PostgreSQL's own defaults apart from `settings`. */
export async function startPostgres(
  settings: Record<string, string> = {},
  parent?: string,
): Promise<Postgres> {
  const server = new Postgres(await freePort(), settings, parent);
  try {
    await server.start();
    return server;
  } catch (error) {
    server.remove();
    throw error;
  }
}

function statusOf(pid: string) {
  try {
    const [state, parent] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1)!.split(' ');
    return { state, parent: Number(parent) };
  } catch {
    // It has ended.
    return undefined;
  }
}

export class Postgres {
  /** It also has the server's socket. */
  readonly dir: string;
  readonly dataDir: string;
  readonly port: number;
  readonly address: string;
  readonly #user = unprivileged();
  readonly #settings: Record<string, string>;
  #process?: ChildProcess;
  #log = '';

  constructor(port: number, settings: Record<string, string> = {}, parent = tmpdir()) {
    this.dir = mkdtempSync(join(parent, 'spoolgc-postgres-'));
    this.dataDir = join(this.dir, 'data');
    this.port = port;
    this.address = `postgres://postgres@127.0.0.1:${port}`;
    this.#settings = settings;
    if (this.#user.uid !== undefined) chownSync(this.dir, this.#user.uid, this.#user.gid!);
    process.once('exit', this.remove);
  }

  /** Runs one of PostgreSQL's programs as the server's user. */
  run(program: string, args: string[]) {
    return promisify(execFile)(findPostgresProgram(program), args, { ...this.#user, cwd: this.dir });
  }

  /** Starts the server; after kill() or shutDown(), on the same data and port. */
  async start(): Promise<void> {
    if (this.#running) throw new Error('The server is already running.');
    if (!existsSync(this.dataDir))
      await this.run('initdb', [
        '-D',
        this.dataDir,
        '-U',
        'postgres',
        '-A',
        'trust',
        '-E',
        'UTF8',
        '--locale=C',
        '--no-sync',
      ]);
    const settings = {
      port: this.port,
      listen_addresses: '127.0.0.1',
      unix_socket_directories: this.dir,
      ...this.#settings,
    };
    const args = Object.entries(settings).flatMap(([name, value]) => ['-c', `${name}=${value}`]);
    this.#process = spawn(findPostgresProgram('postgres'), ['-D', this.dataDir, ...args], {
      ...this.#user,
      cwd: this.dir,
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    this.#process.stderr!.on('data', (text) => (this.#log = (this.#log + text).slice(-10_000)));
    await once(this.#process, 'spawn');
    await waitFor(() => this.#answers(), { timeout: 120_000 });
  }

  /** Starts a streaming replica of this server. */
  async startReplica(settings = this.#settings): Promise<Postgres> {
    const replica = new Postgres(await freePort(), settings);
    await replica.run('pg_basebackup', [
      '-d',
      `${this.address}/postgres`,
      '-D',
      replica.dataDir,
      '-R',
      '-c',
      'fast',
      '--no-sync',
    ]);
    await replica.start();
    return replica;
  }

  async promote(): Promise<void> {
    await this.run('pg_ctl', ['promote', '-w', '-D', this.dataDir]);
  }

  /** Crashes the server, so that its next start has to recover, and keeps its data. */
  kill(): Promise<void> {
    return this.#signal('SIGQUIT');
  }

  /** Ends every process of the server with SIGKILL, and keeps its data. */
  async killOutright(): Promise<void> {
    const { pid } = this.#process!;
    // Stopped, it starts no more children, and their ids stay theirs.
    process.kill(pid!, 'SIGSTOP');
    const children = readdirSync('/proc').filter(
      (name) => /^\d+$/.test(name) && statusOf(name)?.parent === pid,
    );
    for (const child of children) process.kill(Number(child), 'SIGKILL');
    await this.#signal('SIGKILL');
    // A new server refuses to start while any of them has the old one's shared memory.
    await waitFor(() => children.every((child) => (statusOf(child)?.state ?? 'Z') === 'Z'));
  }

  /** Shuts the server down cleanly and keeps its data. */
  shutDown(): Promise<void> {
    return this.#signal('SIGINT');
  }

  /** Ends the server for good and removes its files. */
  async stop(): Promise<void> {
    await this.kill();
    this.remove();
  }

  /** stop() for where nothing can be awaited. */
  readonly remove = (): void => {
    process.off('exit', this.remove);
    this.#process?.kill('SIGQUIT');
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 3 });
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
    if (!this.#running) throw new Error(`postgres did not start.\n${this.#log}`);
    // By its socket, because whatever answers on the port may be someone else's server.
    const client = new pg.Client({ host: this.dir, port: this.port, user: 'postgres', database: 'postgres' });
    client.on('error', () => {});
    try {
      await client.connect();
      await client.end();
      return true;
    } catch {
      return false;
    }
  }
}
