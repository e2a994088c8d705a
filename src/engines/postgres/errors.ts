import { SpoolgcError } from '../../core/errors.js';
import {
  databaseFailure,
  FAILURES,
  findBySigns,
  type DriverError,
  type FailureKind,
  type KnownFailure,
} from '../../db/failures.js';

const UNREACHABLE: KnownFailure = {
  code: 'UNREACHABLE',
  // A broken connection; a shutdown, a crash or a start; a session that was idle for too long.
  signs: ['08', '57P', '25P03', '25P04'],
  what: 'The server cannot be reached',
  hint: 'Check the host and the port, and that the server is running.',
};

const NO_DATABASE: FailureKind = {
  code: 'STORE_NOT_FOUND',
  what: 'There is no such database',
  hint: 'Check the address, or create the store with `spoolgc init`.',
};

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
  [/^no such database|^database ".*" does not exist/, NO_DATABASE],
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
  {
    code: 'ACCESS_DENIED',
    signs: ['42501'],
    what: 'Access was denied',
    hint: 'Grant the privilege on what is named. The operations manual lists those that each command needs.',
  },
  { ...NO_DATABASE, signs: ['3D000'] },
  {
    code: 'INVALID_CONNECTION',
    signs: [IN_FAILED_TRANSACTION],
    what: 'An earlier statement of the transaction has failed',
    hint: 'Roll it back. On PostgreSQL a transaction cannot go on after an error.',
  },
  { ...FAILURES.READ_ONLY, signs: ['25006'] },
  { ...FAILURES.NO_ROOM, signs: ['53100'] },
  UNREACHABLE,
  {
    code: 'UNREACHABLE',
    signs: ['53300'],
    what: 'The server takes no more for now',
    hint: "Try again later, lower `connections`, or raise the server's or the role's limit.",
  },
];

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
    const isFromServer =
      /^\d[\dA-Z]{4}$|^[PXHF][\dXV]\d{3}$/.test(String(error.code)) && error.code !== '08P01';
    const atLogin = isFromServer ? undefined : AT_LOGIN.find(([words]) => words.test(message));
    if (atLogin) return atLogin[1];
    if (isClosedDatabase(error)) return CLOSED_DATABASE;
    const isLost =
      error.syscall !== undefined || /^E[A-Z]+$/.test(String(error.code)) || LOST_CONNECTION.test(message);
    return findBySigns(KNOWN, error) ?? (isLost ? UNREACHABLE : undefined);
  });
}

/** The SQLSTATE behind what `postgresFailure` made. */
export function sqlStateOf(failure: unknown): unknown {
  return (Object((failure as Error).cause) as DriverError).code;
}
