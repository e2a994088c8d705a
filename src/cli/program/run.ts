import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { messageOf } from '../../core/errors.js';
import { LIMITS } from '../../core/limits.js';
import { SECOND, settlesWithin, sleep } from '../../core/time.js';
import { spellDuration } from '../../core/units.js';
import { causeOf } from '../errors.js';
import { CannotStart } from './executable.js';

/** From SIGTERM to SIGKILL. */
const GRACE = 5 * SECOND;
/** For a filter that the program has left writing to stderr. */
const LINGER = SECOND;
/** It leaves room for the line that says how the program ended. */
const KEPT_BYTES = LIMITS.errorLength - 200;

export interface Program {
  readonly file: string;
  readonly args: readonly string[];
  /** Milliseconds. */
  readonly timeout: number | undefined;
}

/** `outcome` is one line. The message adds the end of stderr, and is what the delivery keeps. */
export class ProgramFailure extends Error {
  constructor(
    readonly outcome: string,
    stderr: string,
  ) {
    super(`${outcome}\n${stderr}`.trimEnd());
  }
}

/** Whether any process of the group was there. */
function signalGroup(leader: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-leader, signal);
  } catch {
    return false;
  }
}

async function endGroup(leader: number): Promise<void> {
  const deadline = performance.now() + GRACE;
  let isThere = signalGroup(leader, 'SIGTERM');
  while (isThere && performance.now() < deadline) {
    await sleep(20);
    isThere = signalGroup(leader, 0);
  }
  if (isThere) signalGroup(leader, 'SIGKILL');
}

async function start({ file, args }: Program, stdin: number, env: NodeJS.ProcessEnv): Promise<ChildProcess> {
  try {
    // In a group of its own, Ctrl-C does not reach it, and all that it starts can be ended with it.
    const child = spawn(file, args, { env, stdio: [stdin, 'inherit', 'pipe'], detached: true });
    await once(child, 'spawn');
    return child;
  } catch (error) {
    const hint = 'If it is a script, check its #! line. The message has lost no attempt.';
    throw new CannotStart(file, causeOf(error), hint);
  }
}

/** Passes stderr through, and returns the function that stops this and gives its end. */
function relayStderr({ stderr }: ChildProcess): () => string {
  let end = Buffer.alloc(0);
  stderr?.on('data', (chunk: Buffer) => {
    process.stderr.write(chunk);
    end = Buffer.concat([end, chunk]).subarray(-KEPT_BYTES);
  });
  return () => {
    stderr?.destroy();
    // The log's next line must start a line.
    if (end.length > 0 && end.at(-1) !== 0x0a) process.stderr.write('\n');
    return end.toString().replaceAll('\0', '\ufffd');
  };
}

/** Resolves if the program exits with 0 of its own accord. Either way, no process of its group is left. */
export async function runProgram(
  program: Program,
  { stdin, env, signal }: { stdin: number; env: NodeJS.ProcessEnv; signal: AbortSignal },
): Promise<void> {
  signal.throwIfAborted();
  const child = await start(program, stdin, env);
  const closed = new Promise((resolve) => child.once('close', resolve));
  const stopRelaying = relayStderr(child);

  const { timeout } = program;
  let timer: NodeJS.Timeout | undefined;
  const failure = await new Promise<string | undefined>((resolve) => {
    child.once('exit', (code, killer) => {
      if (killer) resolve(`The program was killed by ${killer}.`);
      else resolve(code === 0 ? undefined : `The program exited with ${String(code)}.`);
    });
    const cutShort = () => {
      resolve(`The program was ended. ${messageOf(signal.reason)}`);
    };
    signal.addEventListener('abort', cutShort);
    if (timeout !== undefined)
      timer = setTimeout(resolve, timeout, `The program timed out after ${spellDuration(timeout)}.`);
  });
  clearTimeout(timer);

  if (child.exitCode !== null) await settlesWithin(closed, LINGER);
  if (child.pid !== undefined) await endGroup(child.pid);
  await settlesWithin(closed, LINGER);
  const stderr = stopRelaying();
  if (failure !== undefined) throw new ProgramFailure(failure, stderr);
}
