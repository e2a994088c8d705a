import { messageOf, SpoolgcError, type ErrorCode } from '../core/errors.js';

/** How the error of a sealed store's triggers begins. */
export const SEALED = 'sealed by its move to';

export interface FailureKind {
  readonly code: ErrorCode;
  readonly what: string;
  readonly hint: string;
}

/** Those that every engine has. */
export const FAILURES = {
  CONFLICT: {
    code: 'RETRY_TRANSACTION',
    what: 'The transaction conflicted with another',
    hint: 'Roll it back and run it again from its start.',
  },
  LOCK_WAIT: {
    code: 'LOCK_TIMEOUT',
    what: 'Gave up waiting for a lock',
    hint: 'Another transaction has been open for long. End it, or try again.',
  },
  PAST_LIMIT: {
    code: 'TRANSACTION_TOO_LARGE',
    what: 'The work went past a limit of the server',
    hint: 'Do less in one call, or raise that limit.',
  },
  DENIED: {
    code: 'ACCESS_DENIED',
    what: 'Access was denied',
    hint: 'Check the user, the password and the permissions.',
  },
  READ_ONLY: {
    code: 'READ_ONLY',
    what: 'The database is read-only',
    hint: 'Use the primary server, or a file and folder that this user may write.',
  },
  NO_ROOM: {
    code: 'DISK_FULL',
    what: 'The database could not write, probably for lack of room',
    hint: 'Free some disk space, then try again.',
  },
  MOVED: {
    code: 'STORE_MOVED',
    what: 'The store has moved, and takes no more writes',
    hint: 'Use the new address, or undo the move with `spoolgc copy --unseal`.',
  },
} as const satisfies Record<string, FailureKind>;

export interface DriverError {
  errno?: number;
  code?: unknown;
  fatal?: boolean;
  severity?: string;
  routine?: string;
  syscall?: string;
  sql?: string;
}

/** `signs` are the engine's error numbers, and the starts of its driver's codes. */
export type KnownFailure = FailureKind & { readonly signs: readonly (number | string)[] };

export function findBySigns(
  known: readonly KnownFailure[],
  { errno, code }: DriverError,
): FailureKind | undefined {
  return known.find(({ signs }) =>
    signs.some((sign) => (typeof sign === 'number' ? sign === errno : String(code).startsWith(sign))),
  );
}

/** A driver's error as a `SpoolgcError`. `store` is the address without its password. */
export function databaseFailure(
  thrown: unknown,
  store: string,
  kindOf: (error: DriverError, message: string) => FailureKind | undefined,
): SpoolgcError {
  if (thrown instanceof SpoolgcError) return thrown;
  const cause = Object(thrown) as DriverError;
  // The statement holds message bodies, which must not reach a log.
  delete cause.sql;
  const detail = (messageOf(thrown) || String(cause.code)).slice(0, 300).replace(/\.$/, '');
  const kind = detail.startsWith(SEALED) ? FAILURES.MOVED : kindOf(cause, detail);
  return new SpoolgcError(
    kind?.code ?? 'DATABASE_ERROR',
    `${kind?.what ?? 'The database failed'} (${store}): ${detail}.`,
    kind?.hint ?? "See the database's own log.",
    { cause },
  );
}

export function storeClosed(): SpoolgcError {
  return new SpoolgcError('STORE_CLOSED', 'The store is closed.', 'Open it again with openStore.');
}

export function commitUnknown(store: string, cause: unknown): SpoolgcError {
  return new SpoolgcError(
    'COMMIT_UNKNOWN',
    `The connection to ${store} failed during a commit, which may or may not have happened.`,
    'Try again. Only a publish without an idempotency key can then take effect twice.',
    { cause },
  );
}
