import type { SpoolgcError } from '../../core/errors.js';
import {
  databaseFailure,
  FAILURES,
  findBySigns,
  type DriverError,
  type KnownFailure,
} from '../../db/failures.js';
import { SERVER_FAILURES } from '../server-failures.js';

/** Without TLS, MySQL 8 takes a password only under its public key, which an impostor could replace. */
const KEY_RETRIEVAL = '?allowPublicKeyRetrieval=true';

const KNOWN: readonly KnownFailure[] = [
  // Deadlock or Galera conflict; row newer than the snapshot; key inserted by a rival; table rebuilt;
  // Group Replication conflict; XA deadlock; no undo slot free.
  { ...FAILURES.CONFLICT, signs: [1213, 1020, 1062, 1412, 3101, 1614, 1637] },
  { ...FAILURES.LOCK_WAIT, signs: [1205, 3572] },
  // Statement time (MariaDB, MySQL); binlog cache; lock table; packet.
  { ...FAILURES.PAST_LIMIT, signs: [1969, 3024, 1197, 1206, 1153] },
  { ...FAILURES.DENIED, signs: [1044, 1045, 1130, 1698] },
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
  { ...SERVER_FAILURES.NO_PRIVILEGE, signs: [1142, 1143, 1227, 1370, 1419, 3879] },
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
    code: 'INVALID_CONNECTION',
    signs: [1175, 1104],
    what: "A setting of the connection's session forbids the statement",
    hint: 'Use a connection with sql_safe_updates off and sql_big_selects on.',
  },
  { ...SERVER_FAILURES.NO_DATABASE, signs: [1049] },
  { ...FAILURES.READ_ONLY, signs: [1290, 1792, 1836, 1874, 1036] },
  // Disk full; table full; a file that cannot be made longer.
  { ...FAILURES.NO_ROOM, signs: [1021, 1114, 14] },
  // Node without quorum, or not yet in its group; shutdown; offline mode.
  { ...SERVER_FAILURES.UNREACHABLE, signs: [1047, 3796, 1053, 3168, 3032] },
  // Connection killed or timed out.
  {
    ...SERVER_FAILURES.UNREACHABLE,
    signs: [1152, 1158, 1159, 1160, 1161, 1184, 1317, 1927, 3169, 4031, 'PROTOCOL_'],
  },
  // Connections of the server, of any user, of this account or its hourly quota; threads.
  { ...SERVER_FAILURES.AT_CAPACITY, signs: [1040, 1203, 1226, 1135] },
];

export function mysqlFailure(thrown: unknown, store: string): SpoolgcError {
  return databaseFailure(thrown, store, (error, message) => {
    // Galera reports its writeset limits under general error numbers.
    if (/writeset size|wsrep_max_ws_|size_exceeded/i.test(message)) return FAILURES.PAST_LIMIT;
    return (
      findBySigns(KNOWN, error) ?? (error.fatal || error.syscall ? SERVER_FAILURES.UNREACHABLE : undefined)
    );
  });
}

/** The server's error number behind what `mysqlFailure` made. */
export function errnoOf(failure: unknown): number | undefined {
  return (Object((failure as Error).cause) as DriverError).errno;
}
