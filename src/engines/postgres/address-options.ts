import { SpoolgcError } from '../../core/errors.js';
import { badValue, findOption, readQuery, type QueryOption } from '../address-query.js';

export const CONNECTIONS = ['connectionlimit', 'pool', 'poolmaxconns'];
export const SEARCH_PATH = ['currentschema', 'searchpath', 'schemasearchpath'];
/** A name has these before its "?", or not at all. */
const NOT_SHOWN = ['user', 'password', 'host', 'port', 'dbname'];

/** The variable in which libpq looks for each option that an address leaves out. */
const VARIABLES: Record<string, string> = {
  host: 'PGHOST',
  port: 'PGPORT',
  user: 'PGUSER',
  password: 'PGPASSWORD',
  options: 'PGOPTIONS',
  applicationname: 'PGAPPNAME',
  connecttimeout: 'PGCONNECT_TIMEOUT',
  targetsessionattrs: 'PGTARGETSESSIONATTRS',
  sslmode: 'PGSSLMODE',
  sslrootcert: 'PGSSLROOTCERT',
  sslcrl: 'PGSSLCRL',
  sslcert: 'PGSSLCERT',
  sslkey: 'PGSSLKEY',
  sslnegotiation: 'PGSSLNEGOTIATION',
  sslminprotocolversion: 'PGSSLMINPROTOCOLVERSION',
  channelbinding: 'PGCHANNELBINDING',
  gssencmode: 'PGGSSENCMODE',
};

/** To pass over one of these would be to connect elsewhere, or with less security, than psql does. */
const NOT_FOLLOWED = [
  'PGSERVICE',
  'PGHOSTADDR',
  'PGREQUIRESSL',
  'PGREQUIREAUTH',
  'PGREQUIREPEER',
  'PGSSLCRLDIR',
];

/** They tune another program's driver, or are a host's own marks. None bears on security. */
const OF_OTHER_DRIVERS = [
  ...[
    'charset',
    'encoding',
    'clientencoding',
    'serverversion',
    'timezone',
    'uselibpqcompat',
    'supa',
    'workaround',
  ],
  ...['sockettimeout', 'pooltimeout', 'logintimeout', 'timeout', 'reconnect', 'fallbackapplicationname'],
  ...[
    'keepalives',
    'keepalivesidle',
    'keepalivesinterval',
    'keepalivescount',
    'tcpkeepalive',
    'tcpusertimeout',
  ],
  ...[
    'maxconnectionlifetime',
    'maxidleconnectionlifetime',
    'statementcachesize',
    'preparedstatementcachesize',
  ],
  ...['preparedstatements', 'preparethreshold', 'rewritebatchedinserts', 'stringtype'],
];

const KEYS = [
  ...['dbname', 'passwordfile', 'schema', 'pgbouncer', 'ssl', 'sslaccept'],
  ...[...Object.keys(VARIABLES), ...CONNECTIONS, ...SEARCH_PATH, ...OF_OTHER_DRIVERS],
];

/** What follows "?" in an address, with libpq's environment variables behind it. */
export class AddressOptions {
  private readonly options: QueryOption[];

  constructor(query: string) {
    this.options = readQuery(
      query,
      KEYS,
      'Remove it, or say the same with sslmode, sslrootcert, sslcert, sslkey, schema, options, host or password-file.',
    );
    const variable = NOT_FOLLOWED.find((name) => process.env[name]);
    if (variable) {
      throw new SpoolgcError(
        'INVALID_ADDRESS',
        `The environment has ${variable}, which spoolgc cannot follow.`,
        'Unset it for this program, and say what you need in the address.',
      );
    }
    const gss = this.find('gssencmode');
    if (gss && !['disable', 'prefer'].includes(gss.value))
      throw badValue(gss, 'There is no GSSAPI here. Use sslmode.');
  }

  /** For the store's name. */
  get shown(): string[] {
    return this.options.filter(({ key }) => !NOT_SHOWN.includes(key)).map(({ text }) => text);
  }

  /** The address's own option, by any of its synonyms. */
  written(...keys: string[]): QueryOption | undefined {
    return findOption(this.options, keys);
  }

  /** The address's option, or else the environment's, which has no `text`. */
  find(key: string): QueryOption | undefined {
    const variable = VARIABLES[key] ?? '';
    const value = process.env[variable];
    return (
      this.written(key) ??
      (value ? { name: `${variable} (from the environment)`, key, value, text: '' } : undefined)
    );
  }
}
