import type { ConnectionOptions } from 'mysql2/promise';
import { badAddress, badValue, findOption, isTrue, readPem, type QueryOption } from '../address-query.js';

/** From the weakest. `required` checks the certificate only if the address names an authority. */
const LEVELS = ['off', 'unverified', 'required', 'verify-ca', 'verify-host'] as const;
type Level = (typeof LEVELS)[number];

/** What drivers call each level. TLS that is only preferred is required: falling back would be silent. */
const WORDS: Record<Level, RegExp> = {
  off: /^(false|0|disabled?|none)$/i,
  unverified: /^(unverified|trust|skip-verify|accept_invalid_certs)$/i,
  required: /^(required?|prefer(red)?)$/i,
  'verify-ca': /^verify[-_]?ca$/i,
  'verify-host': /^(true|1|strict|verify[-_]?(identity|full))$/i,
};

const MODES = ['ssl', 'sslmode', 'sslaccept', 'tls'];
/** Switches, and the level that each asks for when it is on. */
const SWITCHES: Record<string, Level> = {
  usessl: 'required',
  requiressl: 'required',
  verifyservercertificate: 'verify-ca',
  sslverifycert: 'verify-ca',
  sslverifyidentity: 'verify-host',
};
const AUTHORITY = ['sslca', 'sslrootcert', 'serversslcert'];

export const TLS_KEYS = [...MODES, ...Object.keys(SWITCHES), ...AUTHORITY, 'sslcert', 'sslkey'];

/** mysql2's form, `ssl={"rejectUnauthorized":true}`. Its other members may be secrets, and are not taken. */
function levelInJson(option: QueryOption): Level {
  const refusal = badValue(
    option,
    'Its JSON may have only "rejectUnauthorized" and "verifyIdentity". Name files with ssl-ca, ssl-cert and ssl-key.',
  );
  let given: Record<string, unknown>;
  try {
    given = JSON.parse(option.value) as typeof given;
  } catch {
    throw refusal;
  }
  const { rejectUnauthorized = true, verifyIdentity = rejectUnauthorized, ...rest } = given;
  const areFlags = typeof rejectUnauthorized === 'boolean' && typeof verifyIdentity === 'boolean';
  if (!areFlags || Object.keys(rest).length > 0) throw refusal;
  if (verifyIdentity) return 'verify-host';
  return rejectUnauthorized ? 'verify-ca' : 'unverified';
}

function levelOf(option: QueryOption, isMariaDbUrl: boolean): Level | undefined {
  if (MODES.includes(option.key)) {
    if (option.value.startsWith('{')) return levelInJson(option);
    const level = LEVELS.find((candidate) => WORDS[candidate].test(option.value));
    if (!level) throw badValue(option, 'Use ssl=true, ssl=verify-ca or ssl=unverified.');
    return level;
  }
  const level = SWITCHES[option.key];
  if (option.key !== 'usessl') return level && isTrue(option) ? level : undefined;
  if (!isTrue(option)) return 'off';
  // MariaDB's JDBC driver verifies under this switch, and MySQL's does not.
  return isMariaDbUrl ? 'verify-host' : level;
}

function filesIn(options: readonly QueryOption[]) {
  const [cert, key] = [findOption(options, ['sslcert']), findOption(options, ['sslkey'])];
  // To Prisma, sslcert is the server's authority.
  if (cert?.name === 'sslcert' && !key) return { ca: findOption(options, [...AUTHORITY, 'sslcert']) };
  if (!cert !== !key) throw badAddress('has only one of ssl-cert and ssl-key', 'Give both.');
  return { ca: findOption(options, AUTHORITY), cert, key };
}

/** The driver's TLS options, for the most that any of an address's options asks for. */
export function tlsOptions(options: readonly QueryOption[], isMariaDbUrl: boolean): ConnectionOptions['ssl'] {
  const given = options.filter(({ key }) => TLS_KEYS.includes(key));
  // mysql2 brings this host's authorities along.
  if (given.length === 1 && /^ssl=Amazon( |%20|\+)RDS$/.test(given[0]?.text ?? '')) return 'Amazon RDS';

  const { ca, cert, key } = filesIn(given);
  const levels = given.map((option) => levelOf(option, isMariaDbUrl));
  const strongest = LEVELS.findLast((level) => levels.includes(level));
  const off = given[levels.indexOf('off')];
  const on = strongest && strongest !== 'off' ? given[levels.indexOf(strongest)] : (ca ?? cert);
  if (off && on) throw badAddress(`turns TLS off with ${off.name}, and on with ${on.name}`, 'Keep one.');
  if (!on) return undefined;
  const level = strongest ?? 'verify-host';
  return {
    rejectUnauthorized: level === 'required' ? ca !== undefined : level !== 'unverified',
    verifyIdentity: level === 'verify-host',
    ca: readPem(ca),
    cert: readPem(cert),
    key: readPem(key),
  };
}
