import { join } from 'node:path';
import { messageOf, SpoolgcError } from '../../core/errors.js';

export interface Problem {
  readonly kind: 'missing' | 'damaged' | 'unreadable';
  /** The first, for a run of missing segments. */
  readonly segment: number | undefined;
  /** Relative to the folder. */
  readonly file: string;
  readonly message: string;
}

const FREE_SPACE = 'Free some space there.';
const PERMIT = 'Run as the user who owns the folder, or change its owner.';
const LOOK = 'See that the volume is mounted and sound.';

const CAUSES: Record<string, [cause: string, hint: string] | undefined> = {
  ENOSPC: ['the disk is full', FREE_SPACE],
  EDQUOT: ['the disk quota is used up', FREE_SPACE],
  EFBIG: ['the file is larger than is allowed', 'Raise the limit on file sizes.'],
  EACCES: ['permission is denied', PERMIT],
  EPERM: ['the operation is not permitted', PERMIT],
  EROFS: ['the file system is read-only', 'Mount it for writing.'],
  ENOENT: ['it or its folder is gone', LOOK],
  ENOTDIR: ['a file is in the place of a folder', 'Correct the path.'],
  EIO: ['the disk reported an error', LOOK],
  ESTALE: ['the network mount is stale', LOOK],
};

export function codeOf(error: unknown): string {
  return (error as NodeJS.ErrnoException | undefined)?.code ?? '';
}

function explain(error: unknown): [cause: string, hint: string] {
  const known = CAUSES[codeOf(error)];
  return known ? [`${known[0]} (${codeOf(error)})`, known[1]] : [messageOf(error), LOOK];
}

export function unavailable(message: string, hint: string, options?: ErrorOptions): SpoolgcError {
  return new SpoolgcError('ARCHIVE_UNAVAILABLE', message, hint, options);
}

/** Gives the file system's errors a cause in words. `action` goes on from "Cannot". */
export async function onDisk<T>(action: string, path: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof SpoolgcError) throw error;
    const [cause, hint] = explain(error);
    throw unavailable(`Cannot ${action} ${path}: ${cause}.`, hint, { cause: error });
  }
}

/** Something in the folder is not as it was written. Readers note it and go on with the rest. */
export class Damage extends SpoolgcError {
  constructor(
    readonly problem: Problem,
    hint = 'Run `spoolgc archive verify`, and put back what it names from a backup.',
    options?: ErrorOptions,
  ) {
    super(
      problem.kind === 'unreadable' ? 'ARCHIVE_UNAVAILABLE' : 'ARCHIVE_DAMAGED',
      problem.message,
      hint,
      options,
    );
  }
}

/** A file of the archive, and the segment that it belongs to. */
export interface Place {
  readonly root: string;
  readonly file: string;
  readonly segment?: number;
}

export function pathOf({ root, file }: Place): string {
  return join(root, file);
}

export function damaged(place: Place, how = 'its checksum does not match'): Damage {
  const message = `${pathOf(place)} is damaged: ${how}.`;
  return new Damage({ kind: 'damaged', segment: place.segment, file: place.file, message });
}

/** Turns the file system's errors into damage of this file. */
export async function reading<T>(place: Place, work: (path: string) => Promise<T>): Promise<T> {
  const [path, { segment, file }] = [pathOf(place), place];
  try {
    return await work(path);
  } catch (error) {
    if (error instanceof SpoolgcError || (error as Error).name === 'AbortError') throw error;
    if (codeOf(error) === 'ENOENT')
      throw new Damage({ kind: 'missing', segment, file, message: `${path} is missing.` });
    const [cause, hint] = explain(error);
    const message = `Cannot read ${path}: ${cause}.`;
    throw new Damage({ kind: 'unreadable', segment, file, message }, hint, { cause: error });
  }
}

/** For `catch`: damage becomes a value, and anything else is thrown on. */
export function asDamage(error: unknown): Damage {
  if (error instanceof Damage) return error;
  throw error;
}

/** For `catch`: these codes of the file system are no failure. */
export function allowing(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!codes.includes(codeOf(error))) throw error;
    return undefined;
  };
}
