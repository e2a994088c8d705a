import { invalid } from '../core/arguments.js';
import { messageOf, SpoolgcError } from '../core/errors.js';
import libraries from '../core/libraries.cjs';
import { isError } from '../core/realms.js';

type Log = (fields: object, message: string) => void;

/** A pino logger, or anything shaped like one. */
export interface Logger {
  debug: Log;
  info: Log;
  warn: Log;
  error: Log;
}

export function defaultLogger(): Logger {
  const pino = libraries.pino();
  return pino({ name: 'spoolgc', level: 'warn' }, pino.destination({ dest: 2, sync: true }));
}

/** A missing method would otherwise throw in the background, and end the process. */
export function checkLogger(logger: Logger): Logger {
  const levels = ['debug', 'info', 'warn', 'error'] as const;
  if (levels.every((level) => typeof logger[level] === 'function')) return logger;
  throw invalid('logger', logger, `an object with the methods ${levels.join(', ')}`);
}

/** Lists what to keep, since a driver's error can carry a statement and its values. */
export function errorFields(error: unknown): { code?: string; error: string; hint?: string } {
  return error instanceof SpoolgcError
    ? { code: error.code, error: error.message, hint: error.hint }
    : { error: isError(error) ? (error.stack ?? error.message) : messageOf(error) };
}
