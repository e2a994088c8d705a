import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { API_TOKEN, DAEMON_FILES } from './constants.mjs';

const ACTOR = fileURLToPath(new URL('actor.mjs', import.meta.url));
const HTTP_ACTOR = fileURLToPath(new URL('http-actor.mjs', import.meta.url));
const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));

/** Each role with its further arguments. */
const CAST = [
  ['publisher'],
  ['publisher'],
  ['sender'],
  ['purger'],
  ['daemon'],
  ['daemon'],
  ['worker', 'billing', 'wide'],
  ['worker', 'billing', 'batch'],
  ['worker', 'shipping', 'quick'],
  ['worker', 'mailer', 'transactional'],
  ['receiver', 'archive'],
  ['receiver', 'billing'],
  ['http-publisher'],
  ['http-consumer', 'gateway'],
];

/** A process that is started again whenever it ends, as a supervisor would. */
export class Actor {
  child: ChildProcess;
  private isOver = false;

  constructor(
    readonly role: string,
    private readonly argsOf: () => string[],
    private readonly onCrash: (description: string) => void,
    /** For a daemon. The file has its URL for as long as it listens. */
    private readonly urlFile?: string,
  ) {
    this.start();
  }

  async kill(): Promise<void> {
    if (this.child.exitCode !== null || this.child.signalCode) return;
    this.child.kill('SIGKILL');
    await once(this.child, 'exit');
  }

  end(): Promise<void> {
    this.isOver = true;
    return this.kill();
  }

  private start(): void {
    if (this.isOver) return;
    let output = '';
    this.child = spawn(process.execPath, this.argsOf(), { stdio: ['ignore', 'ignore', 'pipe'] });
    this.child.stderr.on('data', (chunk) => {
      const [, url] = /"url":"(.*?)","msg":"listening"/.exec(chunk) ?? [];
      if (url) writeFileSync(this.urlFile, url);
      output = (output + chunk).slice(-2_000);
    });
    this.child.on('close', (code, signal) => {
      if (this.urlFile) rmSync(this.urlFile, { force: true });
      // A daemon that cannot open its store at the start says so and exits.
      const couldNotStart = this.role === 'daemon' && code === 1 && /^spoolgc: /.test(output);
      if (signal !== 'SIGKILL' && !couldNotStart)
        this.onCrash(`${this.role} ended with ${code ?? signal}: ${output}`);
      setTimeout(() => this.start(), couldNotStart ? 300 : 0);
    });
  }
}

export function startTroupe(
  addresses: string[],
  dir: string,
  seed: number,
  onCrash: (description: string) => void,
): Actor[] {
  let starts = 0;
  const [ledger, tokens] = [join(dir, 'ledger'), join(dir, 'tokens')];
  writeFileSync(tokens, API_TOKEN, { mode: 0o600 });
  const urlFiles = DAEMON_FILES.map((name) => join(dir, name));
  return CAST.map(([role, ...more], index) => {
    const address = addresses[index % addresses.length];
    if (role === 'daemon') {
      const options = ['--schedule', '* * * * * *', '--listen', '0', '--api-token-file', tokens];
      return new Actor(
        role,
        () => [CLI, 'daemon', ...options, '--store', address],
        onCrash,
        urlFiles.shift(),
      );
    }
    const start = role.startsWith('http-') ? [HTTP_ACTOR, role, dir] : [ACTOR, role, address];
    return new Actor(role, () => [...start, ledger, String(seed + ++starts), ...more], onCrash);
  });
}
