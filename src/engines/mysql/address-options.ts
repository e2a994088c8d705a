import type { ConnectionOptions } from 'mysql2/promise';
import { badValue, countIn, findOption, isTrue, readQuery, type QueryOption } from '../address-query.js';
import { TLS_KEYS, tlsOptions } from './address-tls.js';

const SOCKET = ['socket', 'socketpath', 'unixsocket', 'localsocket'];
const CONNECTIONS = ['connectionlimit', 'pool'];

/** They tune another program's driver, in matters that the store settles for itself. None bears on security. */
const OF_OTHER_DRIVERS = [
  ...['charset', 'encoding', 'collation', 'characterencoding', 'useunicode', 'serverversion'],
  ...[
    'servertimezone',
    'connectiontimezone',
    'uselegacydatetimecode',
    'zerodatetimebehavior',
    'parsetime',
    'loc',
  ],
  ...['connecttimeout', 'sockettimeout', 'pooltimeout', 'timeout', 'reconnect', 'autoreconnect'],
  ...['maxconnectionlifetime', 'maxidleconnectionlifetime', 'statementcachesize', 'cacheprepstmts'],
  ...[
    'multiplestatements',
    'allowmultiqueries',
    'rewritebatchedstatements',
    'createdatabaseifnotexist',
    'schema',
  ],
];

const KEYS = [
  ...['user', 'password', 'passwordfile', 'allowpublickeyretrieval', 'timezone'],
  ...[...TLS_KEYS, ...SOCKET, ...CONNECTIONS, ...OF_OTHER_DRIVERS],
];

export interface QuerySettings {
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly passwordFile: string | undefined;
  readonly connections: number | undefined;
  readonly driver: ConnectionOptions;
  /** The query without the user and the password. */
  readonly shown: string;
}

/** The store keeps no dates, but a transactional handler may write some on the connection that it is given. */
function zoneIn(option: QueryOption): string {
  if (/^utc$/i.test(option.value)) return 'Z';
  if (/^(local|Z|[+-]\d\d:\d\d)$/.test(option.value)) return option.value;
  throw badValue(option, 'Use Z, local or an offset such as +02:00.');
}

/** What follows "?" in a server's address, in spoolgc's spelling or that of a common driver. */
export function settingsInQuery(query: string, isMariaDbUrl: boolean): QuerySettings {
  const options = readQuery(
    query,
    KEYS,
    'Remove it, or say the same with ssl, ssl-ca, ssl-cert, ssl-key, socket, password-file or allowPublicKeyRetrieval.',
  );
  const find = (...keys: string[]) => findOption(options, keys);
  const [connections, zone, retrieval] = [
    find(...CONNECTIONS),
    find('timezone'),
    find('allowpublickeyretrieval'),
  ];
  const shown = options
    .filter(({ key }) => key !== 'user' && key !== 'password')
    // A name starts with mysql://, under which useSsl would ask for less.
    .map((option) =>
      isMariaDbUrl && option.key === 'usessl' ? `tls=${String(isTrue(option))}` : option.text,
    );
  return {
    user: find('user')?.value,
    password: find('password')?.value,
    passwordFile: find('passwordfile')?.value,
    connections: connections && countIn(connections),
    driver: {
      ssl: tlsOptions(options, isMariaDbUrl),
      // Prisma puts the path in brackets.
      socketPath: find(...SOCKET)?.value.replace(/^\((.*)\)$/, '$1'),
      allowPublicKeyRetrieval: retrieval !== undefined && isTrue(retrieval),
      timezone: zone && zoneIn(zone),
    },
    shown: shown.length > 0 ? `?${shown.join('&')}` : '',
  };
}
