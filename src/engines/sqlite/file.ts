import { chmodSync, fstatSync, readdirSync, realpathSync, statSync, type BigIntStats } from 'node:fs';
import { dirname } from 'node:path';
import { SpoolgcError } from '../../core/errors.js';
import { SECOND } from '../../core/time.js';

// Nothing here opens a store's files: closing any descriptor of a file drops every lock that the process has on it.

/** Milliseconds between two looks at the process's descriptors, for each one. A look costs microseconds for each. */
const REST_PER_DESCRIPTOR = 2;
/** The setgid bit and the group's write permission. */
const SHARED_FOLDER = 0o2020;

/** By inode, the files that this process can no longer lock soundly, and why. Only its end mends that. */
const spoiled = new Map<string, () => SpoolgcError>();

function inode({ dev, ino }: BigIntStats): string {
  return `${dev}:${ino}`;
}

/** The same for every path to one file. Undefined if none can be found there. */
export function inodeAt(path: string): string | undefined {
  try {
    return inode(statSync(path, { bigint: true }));
  } catch {
    return undefined;
  }
}

/** Whether `path` leads to the store's file, or to its -wal or -shm file. */
export function isFileOfStore(path: string, store: string): boolean {
  const found = inodeAt(path);
  if (found === undefined || inodeAt(store) === undefined) return false;
  return ['', '-wal', '-shm'].some((ending) => inodeAt(realpathSync(store) + ending) === found);
}

/** The inode behind each descriptor of the process. Windows lists none, but its locks do not have the fault. */
function openInodes(): string[] {
  const behind = (descriptor: string) => {
    try {
      return inode(fstatSync(Number(descriptor), { bigint: true }));
    } catch {
      return [];
    }
  };
  try {
    return readdirSync('/dev/fd').flatMap(behind);
  } catch {
    return [];
  }
}

function replaced(path: string): SpoolgcError {
  return new SpoolgcError(
    'STORE_NOT_FOUND',
    `The file ${path} was deleted, moved or replaced while the store was open. Nothing was written.`,
    "Stop every process that uses it, remove the old file's -wal and -shm if they are left, and start again.",
  );
}

function lostLog(path: string): SpoolgcError {
  return new SpoolgcError(
    'DATABASE_ERROR',
    `The -wal or -shm file of ${path} was deleted while the store was open. Nothing was written.`,
    'Restart this process. It must not open the file with a second copy of SQLite, or with node:fs.',
  );
}

function secondCopy(path: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_CONNECTION',
    `A second copy of SQLite in this process has opened ${path}. Two copies do not see each other's locks, ` +
      'and would lose commits. Nothing was written.',
    'Open it only with better-sqlite3, make `npm ls better-sqlite3` show one copy (12 or 13), and restart.',
  );
}

/** A store's file. SQLite goes on committing to one that has been deleted, so this watches over it. */
export class SqliteFile {
  private opened: string | undefined;
  private log: { path: string; wal: string | undefined; shm: string | undefined } | undefined;
  private nextCount = 0;

  constructor(readonly path: string) {}

  /** That of the file that was opened, whatever is at its path now. */
  get inode(): string | undefined {
    return this.opened ?? inodeAt(this.path);
  }

  get isSpoiled(): boolean {
    return spoiled.has(this.inode ?? '');
  }

  get hasLog(): boolean {
    return this.log !== undefined;
  }

  get isLogMissing(): boolean {
    return this.log !== undefined && inodeAt(`${this.log.path}-wal`) === undefined;
  }

  /** Each copy of SQLite keeps one descriptor on the -shm file, however many connections it has. */
  copiesOfSqlite(open = openInodes()): number {
    const shm = inodeAt(this.path) && inodeAt(`${realpathSync(this.path)}-shm`);
    return open.filter((found) => found === shm).length;
  }

  /** SQLite never lets the group write a file that it makes. The -wal and -shm files take this one's mode. */
  shareAsFolderDoes(): void {
    const [folder, file] = [statSync(dirname(realpathSync(this.path))), statSync(this.path)];
    // Another user's process may have been the first to create it.
    if ((folder.mode & SHARED_FOLDER) === SHARED_FOLDER && file.uid === process.geteuid?.())
      chmodSync(this.path, file.mode | 0o060);
  }

  noteOpened(): void {
    this.opened ??= inodeAt(this.path);
  }

  /** For when a connection has read in WAL mode. Until it closes, SQLite leaves these two files in place. */
  noteLog(): void {
    const path = realpathSync(this.path);
    this.log = { path, wal: inodeAt(`${path}-wal`), shm: inodeAt(`${path}-shm`) };
  }

  /** Fails unless what is committed now can be found again. It costs two `stat` calls, and now and then `checkLocks`. */
  check(): void {
    const { opened, log } = this;
    if (opened !== undefined && inodeAt(this.path) !== opened) throw replaced(this.path);
    if (log && !this.isSpoiled && inodeAt(`${log.path}-wal`) !== log.wal) this.spoil(lostLog);
    if (log && performance.now() >= this.nextCount) this.checkLocks();
    else this.refuseIfSpoiled();
  }

  /** Fails if SQLite's locks cannot be relied on. It costs a call for each descriptor of the process. */
  checkLocks(): void {
    this.refuseIfSpoiled();
    const open = openInodes();
    if (this.copiesOfSqlite(open) > 1) this.spoil(secondCopy);
    else if (this.log && inodeAt(`${this.log.path}-shm`) !== this.log.shm) this.spoil(lostLog);
    this.nextCount = performance.now() + (open.length > 0 ? open.length * REST_PER_DESCRIPTOR : SECOND);
    this.refuseIfSpoiled();
  }

  private spoil(failure: (path: string) => SpoolgcError): void {
    const { inode, path } = this;
    if (inode !== undefined) spoiled.set(inode, () => failure(path));
  }

  private refuseIfSpoiled(): void {
    const failure = spoiled.get(this.inode ?? '');
    if (failure) throw failure();
  }
}
