// Addresses are only parsed here. Nothing connects to the hosts that they name.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { parseAddress } from '../../../src/engines/open.js';
import { parsePostgresUrl } from '../../../src/engines/postgres/address.js';
import { fileWith } from '../../cli/support.js';
import { tempDir } from '../../support/temp-dir.js';

const AFTER_SCHEME = '://app:hunter2@db.example.com:25060/shop';
const SHOP = `postgres${AFTER_SCHEME}`;

beforeEach(() => void vi.stubEnv('HOME', tempDir()));
afterEach(() => void vi.unstubAllEnvs());

function tlsOf(query: string) {
  const { config, isTlsOptional } = parseAddress(
    `${SHOP}?${query.replace('CA_FILE', fileWith('-----BEGIN CERTIFICATE'))}`,
  );
  if (!config.ssl) return 'plain';
  if (!config.ssl.rejectUnauthorized) return isTlsOptional ? 'if offered' : 'encrypted';
  return config.ssl.checkServerIdentity ? 'authority' : 'host';
}

test.each([
  `"${SHOP}"\r\n`,
  `postgresql${AFTER_SCHEME}?sslmode=require&channel_binding=require&options=endpoint%3Dep-cool-1`,
  `${SHOP}?sslmode=require&supa=base-pooler.x&pgbouncer=true`,
  `${SHOP}?schema=public&connection_limit=5&pool_timeout=0&connect_timeout=30`,
  `${SHOP}?application_name=till&target_session_attrs=read-write&keepalives=1&gssencmode=disable`,
  `${SHOP}?serverVersion=16&charset=utf8`,
  `postgresql+psycopg${AFTER_SCHEME}`,
  `postgresql+asyncpg${AFTER_SCHEME}?ssl=require`,
  'jdbc:postgresql://db.example.com:25060/shop?user=app&password=hunter2&ssl=true&ApplicationName=till&currentSchema=a',
  'postgresql://?host=db.example.com&port=25060&dbname=shop&user=app&password=hunter2',
])('%j is read, and named without its password', (address) => {
  const { name, config, holdsPassword, schema } = parseAddress(address);
  expect(config).toMatchObject({
    user: 'app',
    password: 'hunter2',
    host: 'db.example.com',
    port: 25060,
    database: 'shop',
  });
  expect(holdsPassword).toBe(true);
  expect(name).not.toContain('hunter2');
  expect(parseAddress(name)).toMatchObject({ name, schema, config: { ...config, password: undefined } });
});

test.each([
  ['postgres://app@site:pw@db.example.com/shop', { user: 'app@site', password: 'pw', port: 5432 }],
  ['postgres://app@[::1]:5433/a%2Fb', { host: '::1', database: 'a/b' }],
  ['postgres://app@/shop?host=/cloudsql/p:r:i', { host: '/cloudsql/p:r:i', ssl: false }],
  ['postgres://app@localhost/shop?host=/run/pg&sslmode=require', { host: '/run/pg', ssl: false }],
  ['postgres://app@%2Frun%2FPg:5433/shop', { host: '/run/Pg', port: 5433 }],
  [`${SHOP}?options=-c%20search_path%3Da,b`, { options: '-c search_path=a,b' }],
  [`${SHOP}?options=-c+search_path%3Da`, { options: '-c search_path=a' }],
  [`${SHOP}?options=-c TimeZone=Etc/GMT+2`, { options: '-c TimeZone=Etc/GMT+2' }],
  [`${SHOP}?currentSchema="a b",c`, { options: '-c search_path="a\\ b",c' }],
  [
    `${SHOP}?connect_timeout=3&sslnegotiation=direct`,
    { connectionTimeoutMillis: 3000, sslnegotiation: 'direct' },
  ],
])('%s means %j', (address, expected) => {
  const { config, name } = parseAddress(address);
  expect(config).toMatchObject(expected);
  expect(parseAddress(name).config).toEqual({ ...config, password: undefined });
});

test.each([
  ['', 'if offered'],
  ['sslmode=disable', 'plain'],
  ['sslmode=allow', 'if offered'],
  ['sslmode=require', 'encrypted'],
  ['sslmode=no-verify', 'encrypted'],
  ['channel_binding=require', 'encrypted'],
  ['sslnegotiation=direct', 'encrypted'],
  ['sslrootcert=CA_FILE', 'authority'],
  ['sslmode=require&sslrootcert=CA_FILE', 'authority'],
  ['sslmode=verify-ca&sslrootcert=CA_FILE', 'authority'],
  ['sslcert=CA_FILE', 'authority'],
  ['sslmode=verify-ca', 'host'],
  ['sslmode=verify-full&sslrootcert=CA_FILE', 'host'],
  ['sslrootcert=system', 'host'],
  ['ssl=true', 'host'],
  ['sslmode=require&sslaccept=strict', 'host'],
])('?%s gets at least the security that it asks for: %s', (query, expected) => {
  expect(tlsOf(query)).toBe(expected);
});

test("libpq's variables and files fill in what an address leaves out, except the database", () => {
  const variables = {
    PGHOST: 'db.example.com',
    PGPORT: '7',
    PGUSER: 'ada',
    PGPASSWORD: 'pw',
    PGDATABASE: 'other',
    PGSSLMODE: 'verify-full',
  };
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  expect(parseAddress('postgres:///shop')).toMatchObject({
    name: 'postgres://ada@db.example.com:7/shop',
    config: { password: 'pw' },
    holdsPassword: false,
  });
  expect(parseAddress(SHOP).config).toMatchObject({ user: 'app', password: 'hunter2', port: 25060 });
  expect(() => parseAddress('postgres://db.example.com')).toThrow('names no database');
  expect(['', 'sslmode=require', 'sslmode=disable'].map(tlsOf)).toEqual(['host', 'encrypted', 'plain']);

  mkdirSync(join(process.env.HOME, '.postgresql'));
  writeFileSync(join(process.env.HOME, '.postgresql/root.crt'), '-----BEGIN CERTIFICATE');
  expect(tlsOf('sslmode=require')).toBe('authority');

  vi.stubEnv('PGSSLMODE', 'verify');
  expect(() => parseAddress(SHOP)).toThrow('PGSSLMODE (from the environment)');
  vi.stubEnv('PGREQUIREAUTH', 'scram-sha-256');
  expect(() => parseAddress(SHOP)).toThrow('has PGREQUIREAUTH');
});

test("a replica's address needs no database, and a password may come from a file", () => {
  const { config, holdsPassword } = parsePostgresUrl(
    `postgres://app@replica.example.com?password-file=${fileWith('hunter2\n')}`,
  );
  expect([config.database, config.password, holdsPassword]).toEqual(['', 'hunter2', false]);
});

test.each([
  ['require_auth=scram-sha-256', /option require_auth/],
  ['sslfactory=org.example.Factory', /option sslfactory/],
  ['sslmode=requierd', /value for sslmode/],
  ['gssencmode=require', /value for gssencmode/],
  ['channel_binding=yes', /value for channel_binding/],
  ['target_session_attrs=master', /value for target_session_attrs/],
  ['connect_timeout=soon', /value for connect_timeout/],
  ['port=1,2', /value for port/],
  ['host=a,b', /several hosts/],
  ['schema=pg_temp', /value for schema/],
  [`schema=${'ü'.repeat(32)}`, /schema that no server allows/],
  ['sslkey=key.pem', /only one of sslcert and sslkey/],
  ['sslrootcert=missing.pem', /sslrootcert that cannot be read/],
  ['sslmode=disable&ssl=true', /off with sslmode, and on with ssl/],
  ['sslmode=disable&channel_binding=require', /off with sslmode, and on with channel_binding/],
])('?%s is refused, naming the cause', (query, words) => {
  expect(() => parseAddress(`${SHOP}?${query}`)).toThrow(words);
});
