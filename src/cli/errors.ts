import { getSystemErrorMap } from 'node:util';
import { messageOf } from '../core/errors.js';

/** The exit code of a command that did its work, and met damage. */
export const FOUND_DAMAGE = 3;

/** A failure of the program itself rather than of the store. */
export class CliError extends Error {
  constructor(
    message: string,
    readonly hint: string,
    readonly exitCode = 1,
  ) {
    super(message);
  }
}

export function usageError(message: string, hint = 'See --help.'): CliError {
  return new CliError(message, hint, 2);
}

/** "no such file or directory", without the code, the call and the path that Node adds. */
export function causeOf(error: unknown): string {
  const { errno = 0 } = error as NodeJS.ErrnoException;
  return getSystemErrorMap().get(errno)?.[1] ?? messageOf(error);
}
