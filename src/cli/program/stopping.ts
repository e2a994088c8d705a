import { SECOND } from '../../core/time.js';

/** npm and the like pass on the Ctrl-C that has reached this process too, which is no second request. */
const ECHO = SECOND / 2;

export interface Stopping {
  /** Resolves with the cause once no more programs are to start. */
  readonly asked: Promise<string>;
  /** Aborts once those that still run are to be ended. */
  readonly overdue: AbortSignal;
  ask(cause: string): void;
}

/** The programs are out of the terminal's reach, so each of its signals that would end this process is handled. */
export function watchForStop(stopTimeout: number): Stopping {
  const overdue = new AbortController();
  const hurry = () => {
    overdue.abort(new Error('The worker stopped before it had finished.'));
  };
  let askedAt: number | undefined;
  let resolve: (cause: string) => void;
  const asked = new Promise<string>((settle) => (resolve = settle));
  const ask = (cause: string) => {
    askedAt ??= performance.now();
    setTimeout(hurry, stopTimeout).unref();
    resolve(cause);
  };
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'])
    process.on(signal, () => {
      if (signal === 'SIGQUIT' || (askedAt !== undefined && performance.now() - askedAt > ECHO)) hurry();
      ask(signal);
    });
  return { asked, overdue: overdue.signal, ask };
}
