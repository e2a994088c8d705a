import { SpoolgcError } from '../../core/errors.js';
import { CliError, usageError } from '../errors.js';

/** Where a setting was given. */
export interface Origin {
  readonly kind: 'command line' | 'environment' | 'file';
  /** `--max-lag`, `SPOOLGC_MAX_LAG` or `stores.acme.max-lag`. */
  readonly name: string;
  /** The file and the line. */
  readonly place?: string;
}

/** An option as it is written in that kind of place. */
export function spelled(option: string, kind: Origin['kind']): string {
  if (kind === 'environment') return `SPOOLGC_${option.toUpperCase().replaceAll('-', '_')}`;
  if (kind === 'command line') return `--${option}`;
  return option === 'job' || option === 'replica' ? `${option}s` : option;
}

export function inWords({ name, place }: Origin): string {
  return place === undefined ? name : `${name} (${place})`;
}

/** `problem` goes on from the name of the setting. */
export function mistake({ name, place }: Origin, problem: string, hint?: string): CliError {
  return usageError(`${place === undefined ? '' : `${place}: `}${name} ${problem}.`, hint);
}

/** Runs a check, and adds to its error where the value came from. */
export function checkedAt<T>({ kind, name, place }: Origin, check: () => T): T {
  try {
    return check();
  } catch (error) {
    if (kind === 'command line' || !(error instanceof SpoolgcError || error instanceof CliError)) throw error;
    const where = [place, error.message.startsWith(name) ? undefined : name].filter(Boolean);
    throw usageError([...where, error.message].join(': '), error.hint);
  }
}
