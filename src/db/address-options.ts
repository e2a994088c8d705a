import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'mysql2/promise';
import { messageOf, SpoolgcError } from '../core/errors.js';
import { readSecretFile } from '../core/secret-file.js';

const NAMES = [
  'ssl',
  'ssl-ca',
  'ssl-cert',
  'ssl-key',
  'socket',
  'password-file',
  'allowPublicKeyRetrieval',
] as const;

/** What each value of `ssl` checks of the server's certificate. */
const TLS_CHECKS = {
  true: { rejectUnauthorized: true, verifyIdentity: true },
  'verify-ca': { rejectUnauthorized: true, verifyIdentity: false },
  unverified: { rejectUnauthorized: false, verifyIdentity: false },
};

/** Never quotes the address, which may hold a password. */
export function badAddress(problem: string, hint?: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_ADDRESS',
    `The store's address ${problem}.`,
    hint ?? 'Use mysql://user:password@host:port/database, or the path of a SQLite file.',
  );
}

function readPem(option: string, path: string | undefined): Buffer | undefined {
  if (path === undefined) return undefined;
  let pem;
  try {
    pem = readFileSync(path);
  } catch (error) {
    throw badAddress(`has an ${option} that cannot be read: ${messageOf(error)}`, 'Check the path.');
  }
  // TLS would pass over such a file, and then blame the server.
  if (pem.includes('-----BEGIN ')) return pem;
  throw badAddress(
    `has an ${option} that is not a PEM file`,
    'It must be UTF-8 text with a -----BEGIN line, not DER or UTF-16.',
  );
}

function tlsOptions(get: (name: (typeof NAMES)[number]) => string | undefined): ConnectionOptions['ssl'] {
  const [ca, cert, key] = (['ssl-ca', 'ssl-cert', 'ssl-key'] as const).map((name) =>
    readPem(name, get(name)),
  );
  const mode = get('ssl') ?? ((ca ?? cert ?? key) ? 'true' : undefined);
  if (mode === undefined) return undefined;
  if (!Object.hasOwn(TLS_CHECKS, mode))
    throw badAddress('has an unknown value for ssl', 'Use true, verify-ca or unverified.');
  if (!cert !== !key) throw badAddress('has only one of ssl-cert and ssl-key', 'Give both.');
  return { ...TLS_CHECKS[mode as keyof typeof TLS_CHECKS], ca, cert, key };
}

/** The driver's options for what follows "?" in an address. */
export function optionsInQuery(query: string): ConnectionOptions {
  // A plus sign in a path is a plus sign.
  const given = new URLSearchParams(query.replaceAll('+', '%2B'));
  for (const name of given.keys()) {
    if (
      !(NAMES as readonly string[]).includes(name) ||
      given.getAll(name).length > 1 ||
      given.get(name) === ''
    ) {
      throw badAddress(
        'has an unknown, empty or repeated option after "?"',
        `The options are ${NAMES.join(', ')}.`,
      );
    }
  }
  const get = (name: (typeof NAMES)[number]) => given.get(name) ?? undefined;
  const passwordFile = get('password-file');
  return {
    ssl: tlsOptions(get),
    socketPath: get('socket'),
    password: passwordFile && readSecretFile(passwordFile, 'password'),
    allowPublicKeyRetrieval: get('allowPublicKeyRetrieval') === 'true',
  };
}
