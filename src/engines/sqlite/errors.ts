import type { SpoolgcError } from '../../core/errors.js';
import { databaseFailure, FAILURES, findBySigns, type KnownFailure } from '../../db/failures.js';

const KNOWN: readonly KnownFailure[] = [
  { ...FAILURES.CONFLICT, signs: ['SQLITE_BUSY_SNAPSHOT'] },
  { ...FAILURES.LOCK_WAIT, signs: ['SQLITE_BUSY', 'SQLITE_LOCKED'] },
  { ...FAILURES.PAST_LIMIT, signs: ['SQLITE_TOOBIG'] },
  { ...FAILURES.DENIED, signs: ['SQLITE_PERM', 'SQLITE_CANTOPEN'] },
  {
    code: 'NOT_A_STORE',
    signs: ['SQLITE_NOTADB'],
    what: 'This is not a spoolgc store',
    hint: 'Check the path.',
  },
  { ...FAILURES.READ_ONLY, signs: ['SQLITE_READONLY'] },
  { ...FAILURES.NO_ROOM, signs: ['SQLITE_FULL', 'SQLITE_IOERR_WRITE', 'SQLITE_IOERR_SHMSIZE'] },
];

export function sqliteFailure(thrown: unknown, store: string): SpoolgcError {
  return databaseFailure(thrown, store, (error) => findBySigns(KNOWN, error));
}
