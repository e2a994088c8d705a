import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import { bundled } from './bundled.js';
import { tempDir } from './temp-dir.js';

/** The program as it ships. */
export const CLI = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));

export interface CliOptions {
  /** The store's address, passed in SPOOLGC_STORE. */
  store?: string;
  /** The whole of standard input. */
  input?: string | Uint8Array;
  env?: NodeJS.ProcessEnv;
  /** By default an empty folder, so that ./spoolgc.db is never a real store. */
  cwd?: string;
  /** By default a bundle of `CLI`, which starts faster. */
  program?: string;
}

export interface CliResult {
  /** Null if a signal ended the process. */
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stdoutBytes: Buffer;
  stderr: string;
}

/** Runs the built CLI to its end. */
export function runCli(args: string[], options: CliOptions = {}): Promise<CliResult> {
  return startCli(args, { ...options, input: options.input ?? '' }).exited;
}

/** Starts the built CLI and kills it when the test ends. Without `input`, standard input stays open. */
export function startCli(
  args: string[],
  { store, input, env, cwd = tempDir(), program = bundled('spoolgc') }: CliOptions = {},
) {
  const child = spawn(process.execPath, [program, ...args], {
    cwd,
    env: { ...process.env, SPOOLGC_STORE: store, ...env },
  });

  const stdout: Buffer[] = [];
  let stderr = '';
  child.stdout.on('data', (chunk) => stdout.push(chunk));
  child.stderr.setEncoding('utf8').on('data', (text) => (stderr += text));
  // A command may exit without reading its input.
  child.stdin.on('error', () => {});
  if (input !== undefined) child.stdin.end(input);

  const exited = once(child, 'close').then(([code, signal]): CliResult => {
    const stdoutBytes = Buffer.concat(stdout);
    return { code, signal, stdout: stdoutBytes.toString(), stdoutBytes, stderr };
  });
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await exited;
  });

  return {
    child,
    exited,
    signal: (name: NodeJS.Signals) => child.kill(name),
    get stdoutBytes() {
      return Buffer.concat(stdout);
    },
    get stdout() {
      return Buffer.concat(stdout).toString();
    },
    get stderr() {
      return stderr;
    },
  };
}
