import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

const ACTOR = fileURLToPath(new URL('actor.mjs', import.meta.url));
const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));

export const SUBSCRIPTIONS = { billing: 'shared', shipping: 'shared', mailer: 'single', archive: 'single' };

/** Each role with its further arguments. */
const CAST = [
  ['publisher'],
  ['publisher'],
  ['sender'],
  ['purger'],
  ['daemon'],
  ['daemon'],
  ['worker', 'billing', 'wide'],
  ['worker', 'billing', 'quick'],
  ['worker', 'shipping', 'quick'],
  ['worker', 'mailer', 'transactional'],
  ['receiver', 'archive'],
  ['receiver', 'billing'],
];

/** A process that is started again whenever it ends, as a supervisor would. */
export class Actor {
  child: ChildProcess;
  private isOver = false;

  constructor(
    readonly role: string,
    private readonly argsOf: () => string[],
    private readonly onCrash: (description: string) => void,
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
    this.child.stderr.on('data', (chunk) => (output = (output + chunk).slice(-2_000)));
    this.child.on('close', (code, signal) => {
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
  ledger: string,
  seed: number,
  onCrash: (description: string) => void,
): Actor[] {
  let starts = 0;
  return CAST.map(([role, ...more], index) => {
    const address = addresses[index % addresses.length];
    const argsOf = () =>
      role === 'daemon'
        ? [CLI, 'daemon', '--schedule', '* * * * * *', '--store', address]
        : [ACTOR, role, address, ledger, String(seed + ++starts), ...more];
    return new Actor(role, argsOf, onCrash);
  });
}
