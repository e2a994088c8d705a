import type { SpoolgcError } from '../../core/errors.js';
import {
  databaseFailure,
  FAILURES,
  findBySigns,
  type DriverError,
  type FailureKind,
  type KnownFailure,
} from '../../db/failures.js';
import { SERVER_FAILURES } from '../server-failures.js';

function tlsFailure(hint: string): FailureKind {
  return { code: 'UNREACHABLE', what: 'A secure connection could not be made', hint };
}

export const NO_TLS = /^The server does not support SSL/;

/** Failures to log in, by their words: the driver gives them no SQLSTATE, and PgBouncer gives all the same one. */
const AT_LOGIN: readonly (readonly [RegExp, FailureKind])[] = [
  [NO_TLS, tlsFailure('Turn TLS on at the server, or take sslmode out of the address and PGSSLMODE.')],
  [
    /does not match certificate's/,
    tlsFailure('Use a host name that the certificate has, or sslmode=verify-ca.'),
  ],
  [
    /channel binding/,
    tlsFailure('Use TLS and a SCRAM password with no proxy between, or take out channel_binding.'),
  ],
  [
    /SSL routines|PEM routines|x509 cert|DECODER/,
    tlsFailure('Check sslcert and sslkey. The key must have no passphrase.'),
  ],
  [
    /certificate|\bCRL\b/,
    tlsFailure("Name the server's authority with sslrootcert, and check the certificate's dates."),
  ],
  [
    /secure TLS connection|an SSL connection/,
    tlsFailure('Check the port. sslnegotiation=direct needs PostgreSQL 17.'),
  ],
  [
    /client password must be/,
    {
      ...FAILURES.DENIED,
      hint: 'The server asks for a password. Put it in the address, a password-file or PGPASSWORD.',
    },
  ],
  [/^SASL|authentication failed|^no such user|^SSL required/, FAILURES.DENIED],
  [/^no such database|^database ".*" does not exist/, SERVER_FAILURES.NO_DATABASE],
  [
    /^unsupported startup parameter/,
    {
      code: 'INVALID_ADDRESS',
      what: 'The pooler takes no settings from an address',
      hint: 'Take out `options` and PGOPTIONS. Name a schema with ?schema=, and set the rest with ALTER ROLE.',
    },
  ],
];

export const IN_FAILED_TRANSACTION = '25P02';

/** By the start of their SQLSTATE. */
const KNOWN: readonly KnownFailure[] = [
  // A row that is newer than the snapshot; a deadlock; a key that a rival has inserted.
  { ...FAILURES.CONFLICT, signs: ['40001', '40P01', '23505'] },
  { ...FAILURES.LOCK_WAIT, signs: ['55P03'] },
  // A statement's time; memory; a size.
  { ...FAILURES.PAST_LIMIT, signs: ['57014', '53200', '53400', '54'] },
  { ...FAILURES.DENIED, signs: ['28'] },
  { ...SERVER_FAILURES.NO_PRIVILEGE, signs: ['42501'] },
  { ...SERVER_FAILURES.NO_DATABASE, signs: ['3D000'] },
  {
    code: 'INVALID_CONNECTION',
    signs: [IN_FAILED_TRANSACTION],
    what: 'An earlier statement of the transaction has failed',
    hint: 'Roll it back. On PostgreSQL a transaction cannot go on after an error.',
  },
  { ...FAILURES.READ_ONLY, signs: ['25006'] },
  { ...FAILURES.NO_ROOM, signs: ['53100'] },
  // A broken connection; a shutdown, a crash or a start; a session that was idle for too long.
  { ...SERVER_FAILURES.UNREACHABLE, signs: ['08', '57P', '25P03', '25P04'] },
  { ...SERVER_FAILURES.AT_CAPACITY, signs: ['53300'] },
];

/** As opposed to one of Node's codes, such as EPIPE. */
const SQLSTATE = /^\d[\dA-Z]{4}$|^[PXHF][\dXV]\d{3}$/;
const FROM_PGBOUNCER = '08P01';

/** The driver gives these no code. */
const LOST_CONNECTION =
  /^(Connection terminated|Client (has encountered|was closed)|timeout expired|no reply in)/;

const CLOSED_DATABASE: FailureKind = {
  code: 'UNREACHABLE',
  what: 'The database allows no connections for now',
  hint: 'Try again later, or run ALTER DATABASE ... ALLOW_CONNECTIONS true.',
};

/** Statements fail with this SQLSTATE too. The server translates the severity, and a pooler drops the routine. */
function isClosedDatabase({ code, severity, routine }: DriverError): boolean {
  return code === '55000' && (severity === 'FATAL' || routine === 'CheckMyDatabase');
}

export function postgresFailure(thrown: unknown, store: string): SpoolgcError {
  // These can quote a row, and so a message's body.
  if (thrown instanceof Error) for (const field of ['detail', 'where']) Reflect.deleteProperty(thrown, field);
  return databaseFailure(thrown, store, (error, message) => {
    const isFromServer = SQLSTATE.test(String(error.code)) && error.code !== FROM_PGBOUNCER;
    const atLogin = isFromServer ? undefined : AT_LOGIN.find(([words]) => words.test(message));
    if (atLogin) return atLogin[1];
    if (isClosedDatabase(error)) return CLOSED_DATABASE;
    const isLost =
      error.syscall !== undefined || /^E[A-Z]+$/.test(String(error.code)) || LOST_CONNECTION.test(message);
    return findBySigns(KNOWN, error) ?? (isLost ? SERVER_FAILURES.UNREACHABLE : undefined);
  });
}

/** The SQLSTATE behind what `postgresFailure` made. */
export function sqlStateOf(failure: unknown): unknown {
  return (Object((failure as Error).cause) as DriverError).code;
}
