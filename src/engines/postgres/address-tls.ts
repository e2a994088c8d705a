import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { ConnectionOptions, SecureVersion } from 'node:tls';
import { badAddress, badValue, readPem, type QueryOption } from '../address-query.js';
import type { AddressOptions } from './address-options.js';

/** libpq's, from the weakest. */
const MODES = ['disable', 'prefer', 'require', 'verify-ca', 'verify-full'] as const;
type Mode = (typeof MODES)[number];

/** What other drivers call them. Under `ssl=true`, pg and JDBC both verify the host. */
const SYNONYMS: Record<Mode, RegExp> = {
  disable: /^(false|0)$/,
  prefer: /^allow$/,
  require: /^(no-verify|accept_invalid_certs)$/,
  'verify-ca': /^verify_ca$/,
  'verify-full': /^(true|1|strict|verify_full)$/,
};

export interface Security {
  readonly ssl: ConnectionOptions | false;
  readonly sslnegotiation: 'postgres' | 'direct';
  readonly enableChannelBinding: boolean;
  readonly isTlsOptional: boolean;
  readonly needsChannelBinding: boolean;
}

function modeIn(option: QueryOption): Mode {
  const word = option.value.toLowerCase();
  const mode = MODES.find((candidate) => candidate === word || SYNONYMS[candidate].test(word));
  if (!mode) throw badValue(option, `Use sslmode with one of ${MODES.join(', ')}.`);
  return mode;
}

function wordIn<Word extends string>(
  option: QueryOption | undefined,
  words: readonly Word[],
): Word | undefined {
  const word = words.find((candidate) => candidate === option?.value);
  if (option && !word) throw badValue(option, `Use one of ${words.join(', ')}.`);
  return word;
}

/** A file that libpq takes, if it is there, without being told to. */
function usualFile(name: string): QueryOption | undefined {
  const { APPDATA } = process.env;
  const path = join(APPDATA ? join(APPDATA, 'postgresql') : join(homedir(), '.postgresql'), name);
  return existsSync(path) ? { name: path, key: '', value: path, text: '' } : undefined;
}

function filesIn(options: AddressOptions) {
  const key = options.find('sslkey') ?? usualFile('postgresql.key');
  // To Prisma, sslcert is the server's authority.
  if (!key && options.written('sslcert') && !options.written('sslrootcert'))
    return { ca: options.written('sslcert') };
  const cert = options.find('sslcert') ?? usualFile('postgresql.crt');
  if (cert ? !key : options.written('sslkey'))
    throw badAddress('has only one of sslcert and sslkey', 'Give both.');
  return { ca: options.find('sslrootcert'), cert, key: cert && key };
}

/** What libpq would do, or more where an address says two things. It never uses TLS on a socket. */
export function securityIn(options: AddressOptions, isSocket: boolean): Security {
  const binding = wordIn(options.find('channelbinding'), ['disable', 'prefer', 'require']);
  const negotiation = wordIn(options.find('sslnegotiation'), ['postgres', 'direct']) ?? 'postgres';
  const minVersion = wordIn<SecureVersion>(options.find('sslminprotocolversion'), ['TLSv1.2', 'TLSv1.3']);
  const files = filesIn(options);
  const isSystem = files.ca?.value === 'system';

  const asked = new Map<Mode, QueryOption | undefined>();
  for (const option of [
    options.written('ssl') ?? options.find('sslmode'),
    options.written('sslmode'),
    options.written('sslaccept'),
  ])
    if (option) asked.set(modeIn(option), option);
  if (binding === 'require') asked.set('require', options.find('channelbinding'));
  if (!asked.has('disable')) {
    if (negotiation === 'direct' || files.ca?.text || files.cert?.text) asked.set('require', undefined);
    if (isSystem) asked.set('verify-full', undefined);
  }
  const mode = MODES.findLast((candidate) => asked.has(candidate)) ?? 'prefer';
  const [off, on] = [asked.get('disable'), asked.get(mode)];
  if (off && on && on !== off)
    throw badAddress(`turns TLS off with ${off.name}, and on with ${on.name}`, 'Keep one.');

  const needsChannelBinding = binding === 'require';
  if (off || isSocket)
    return {
      ssl: false,
      sslnegotiation: 'postgres',
      enableChannelBinding: false,
      isTlsOptional: false,
      needsChannelBinding,
    };
  const ca = mode === 'prefer' || isSystem ? undefined : readPem(files.ca ?? usualFile('root.crt'));
  const verifies = ca !== undefined || mode.startsWith('verify');
  // Anybody can get some certificate from a public authority, so with those the host is always checked.
  const skipsHost = ca !== undefined && mode !== 'verify-full';
  return {
    ssl: {
      rejectUnauthorized: verifies,
      ...(skipsHost && { checkServerIdentity: () => undefined }),
      ...(minVersion && { minVersion }),
      ca,
      crl: verifies ? readPem(options.find('sslcrl') ?? usualFile('root.crl')) : undefined,
      cert: readPem(files.cert),
      key: readPem(files.key),
    },
    sslnegotiation: negotiation,
    enableChannelBinding: binding !== 'disable',
    isTlsOptional: mode === 'prefer',
    needsChannelBinding,
  };
}
