import { messageOf, SpoolgcError, type ErrorCode } from '../core/errors.js';
import { KEY_RETRIEVAL } from './address.js';

/** How the error of a sealed store's triggers begins. */
export const SEALED = 'sealed by its move to';

interface Kind {
  readonly code: ErrorCode;
  /** MySQL's error numbers, and the starts of SQLite's and Node's codes. */
  readonly signs: readonly (number | string)[];
  readonly what: string;
  readonly hint: string;
}

const KINDS: readonly Kind[] = [
  {
    code: 'RETRY_TRANSACTION',
    // Deadlock or Galera conflict; row newer than the snapshot; key inserted by a rival; table rebuilt;
    // Group Replication conflict; XA deadlock; no undo slot free.
    signs: [1213, 1020, 1062, 1412, 3101, 1614, 1637, 'SQLITE_BUSY_SNAPSHOT'],
    what: 'The transaction conflicted with another',
    hint: 'Roll it back and run it again from its start.',
  },
  {
    code: 'LOCK_TIMEOUT',
    signs: [1205, 3572, 'SQLITE_BUSY', 'SQLITE_LOCKED'],
    what: 'Gave up waiting for a lock',
    hint: 'Another transaction has been open for long. End it, or try again.',
  },
  {
    code: 'TRANSACTION_TOO_LARGE',
    // Statement time (MariaDB, MySQL); binlog cache; lock table; packet.
    signs: [1969, 3024, 1197, 1206, 1153, 'SQLITE_TOOBIG'],
    what: 'The work went past a limit of the server',
    hint: 'Do less in one call, or raise that limit.',
  },
  {
    code: 'ACCESS_DENIED',
    signs: [1044, 1045, 1130, 1698, 'SQLITE_PERM', 'SQLITE_CANTOPEN'],
    what: 'Access was denied',
    hint: 'Check the user, the password and the permissions.',
  },
  {
    code: 'ACCESS_DENIED',
    // Locked, or blocked after wrong passwords: MySQL's numbers, then MariaDB's. A blocked host.
    signs: [3118, 3955, 4151, 4150, 1129],
    what: 'The server has locked this account or host out',
    hint: 'Have it unlocked, with ALTER USER ... ACCOUNT UNLOCK or as the server says.',
  },
  {
    code: 'ACCESS_DENIED',
    signs: [1820, 1862],
    what: "The account's password has expired",
    hint: 'Set a new one with ALTER USER, and put it in the address.',
  },
  {
    code: 'ACCESS_DENIED',
    signs: [1251, 1524, 'AUTH_SWITCH_PLUGIN_ERROR', 'MYSQL_CLEAR_PASSWORD_NOT_ENABLED'],
    what: "The account's way of logging in cannot be used",
    hint: 'Use an account with caching_sha2_password or mysql_native_password, or pass a mysql2 pool that can log in.',
  },
  {
    code: 'ACCESS_DENIED',
    signs: [1142, 1143, 1227, 1370, 1419, 3879],
    what: 'Access was denied',
    hint: 'Grant the privilege that is named. The operations manual lists those that each command needs.',
  },
  {
    code: 'ACCESS_DENIED',
    signs: ['PUBLIC_KEY_RETRIEVAL_NOT_ALLOWED'],
    what: 'The password cannot be sent safely',
    hint: `Use TLS (?ssl=true) or a socket, or on a trusted network end the address with ${KEY_RETRIEVAL}.`,
  },
  {
    code: 'ACCESS_DENIED',
    signs: ['HANDSHAKE_SSL_ERROR'],
    what: 'TLS could not be set up',
    hint: "Check that ssl-ca names the server's authority, and that the host is its certificate's.",
  },
  {
    code: 'ACCESS_DENIED',
    signs: ['HANDSHAKE_NO_SSL_SUPPORT'],
    what: 'TLS could not be set up',
    hint: 'Turn TLS on in the server, or take ssl, ssl-mode or the like out of the address. Even PREFERRED never falls back to plain text.',
  },
  {
    code: 'ACCESS_DENIED',
    signs: [3159],
    what: 'The server takes only encrypted connections',
    hint: 'End the address with ?ssl=true, or with ?ssl-ca=FILE for an authority of its own.',
  },
  {
    code: 'STORE_MOVED',
    signs: [],
    what: 'The store has moved, and takes no more writes',
    hint: 'Use the new address, or undo the move with `spoolgc copy --unseal`.',
  },
  {
    code: 'INVALID_CONNECTION',
    signs: [1175, 1104],
    what: "A setting of the connection's session forbids the statement",
    hint: 'Use a connection with sql_safe_updates off and sql_big_selects on.',
  },
  {
    code: 'STORE_NOT_FOUND',
    signs: [1049],
    what: 'There is no such database',
    hint: 'Check the address, or create the store with `spoolgc init`.',
  },
  {
    code: 'NOT_A_STORE',
    signs: ['SQLITE_NOTADB'],
    what: 'This is not a spoolgc store',
    hint: 'Check the path.',
  },
  {
    code: 'READ_ONLY',
    signs: [1290, 1792, 1836, 1874, 1036, 'SQLITE_READONLY'],
    what: 'The database is read-only',
    hint: 'Use the primary server, or a file and folder that this user may write.',
  },
  {
    code: 'DISK_FULL',
    signs: [1021, 1114, 'SQLITE_FULL', 'SQLITE_IOERR_WRITE', 'SQLITE_IOERR_SHMSIZE'],
    what: 'The database could not write, probably for lack of room',
    hint: 'Free some disk space, then try again.',
  },
  {
    code: 'UNREACHABLE',
    signs: [
      // Node without quorum, or not yet in its group; shutdown; offline mode.
      ...[1047, 3796, 1053, 3168, 3032],
      // Connection killed or timed out.
      ...[1152, 1158, 1159, 1160, 1161, 1184, 1317, 1927, 3169, 4031, 'PROTOCOL_'],
    ],
    what: 'The server cannot be reached',
    hint: 'Check the host and the port, and that the server is running.',
  },
  {
    code: 'UNREACHABLE',
    // Connections of the server, of any user, of this account or its hourly quota; threads.
    signs: [1040, 1203, 1226, 1135],
    what: 'The server takes no more for now',
    hint: "Try again later, lower `connections`, or raise the server's or the account's limit.",
  },
];

interface DriverError {
  errno?: number;
  code?: unknown;
  fatal?: boolean;
  syscall?: string;
  sql?: string;
}

function kindOf(error: DriverError, message: string): Kind | undefined {
  const byCode = (code: ErrorCode) => KINDS.find((kind) => kind.code === code);
  if (message.startsWith(SEALED)) return byCode('STORE_MOVED');
  // Galera reports its writeset limits under general error numbers.
  if (/writeset size|wsrep_max_ws_|size_exceeded/i.test(message)) return byCode('TRANSACTION_TOO_LARGE');
  const known = KINDS.find(({ signs }) =>
    signs.some((sign) =>
      typeof sign === 'number' ? sign === error.errno : String(error.code).startsWith(sign),
    ),
  );
  return known ?? (error.fatal || error.syscall ? byCode('UNREACHABLE') : undefined);
}

/** A driver's error as a `SpoolgcError`. `store` is the address without its password. */
export function databaseFailure(thrown: unknown, store: string): SpoolgcError {
  if (thrown instanceof SpoolgcError) return thrown;
  const cause = Object(thrown) as DriverError;
  // The statement holds message bodies, which must not reach a log.
  delete cause.sql;
  const detail = (messageOf(thrown) || String(cause.code)).slice(0, 300).replace(/\.$/, '');
  const kind = kindOf(cause, detail);
  return new SpoolgcError(
    kind?.code ?? 'DATABASE_ERROR',
    `${kind?.what ?? 'The database failed'} (${store}): ${detail}.`,
    kind?.hint ?? "See the database's own log.",
    { cause },
  );
}

/** The server's error number behind what `databaseFailure` made. */
export function errnoOf(failure: unknown): number | undefined {
  return (Object((failure as Error).cause) as DriverError).errno;
}

export function storeClosed(): SpoolgcError {
  return new SpoolgcError('STORE_CLOSED', 'The store is closed.', 'Open it again with openStore.');
}
