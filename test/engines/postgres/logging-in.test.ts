import { execFileSync } from 'node:child_process';
import { chmodSync, chownSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import pg from 'pg';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import * as column from '../../../src/db/columns.js';
import { sql } from '../../../src/db/sql.js';
import { checkPostgresVersion } from '../../../src/engines/postgres/server.js';
import { openStore } from '../../../src/index.js';
import { postgres } from '../../support/engines.js';
import { freePort } from '../../support/free-port.js';
import { changeAddress } from '../../support/mysql-address.js';
import { onPostgresServer } from '../../support/postgres-driver.js';
import { Postgres, POSTGRES_NOT_DURABLE, unprivileged } from '../../support/postgres.js';
import { expectRefusal, expectRoundTrip, openForTest, PASSWORD } from '../support.js';

// One server with certificates, on which each role has to log in in its own way.
const RULES = `
  local   all all              trust
  host    all postgres     all trust
  hostssl all by_scram     all scram-sha-256
  hostssl all by_cleartext all password
  hostssl all by_cert      all cert`;
const AWKWARD_PASSWORD = `${PASSWORD}#/?%@: ü`;

let server: Postgres;
const file = (name: string) => join(server.dir, name);

function makeCertificate(name: string, subject: string, ...args: string[]) {
  const key = [
    '-newkey',
    'ec',
    '-pkeyopt',
    'ec_paramgen_curve:prime256v1',
    '-nodes',
    '-keyout',
    file(`${name}.key`),
  ];
  execFileSync(
    'openssl',
    ['req', '-x509', ...key, '-out', file(`${name}.crt`), '-subj', `/CN=${subject}`, ...args],
    { stdio: 'pipe' },
  );
}

beforeAll(async () => {
  const settings: Record<string, string> = { ...POSTGRES_NOT_DURABLE, ssl: 'on' };
  server = new Postgres(await freePort(), settings);
  for (const name of ['ca', 'other-ca']) makeCertificate(name, name);
  const signed = ['-CA', file('ca.crt'), '-CAkey', file('ca.key'), '-addext', 'basicConstraints=CA:FALSE'];
  makeCertificate('server', 'server', ...signed, '-addext', 'subjectAltName=DNS:localhost');
  makeCertificate('client', 'by_cert', ...signed);
  const { uid = -1, gid = -1 } = unprivileged();
  chownSync(file('server.key'), uid, gid);
  chmodSync(file('server.key'), 0o600);
  writeFileSync(file('hba.conf'), RULES);
  Object.assign(settings, {
    hba_file: file('hba.conf'),
    ssl_ca_file: file('ca.crt'),
    ssl_cert_file: file('server.crt'),
    ssl_key_file: file('server.key'),
  });
  await server.start();
  for (const role of ['by_scram', 'by_cleartext', 'by_cert'])
    await onPostgresServer(
      server.address,
      `CREATE ROLE ${role} SUPERUSER LOGIN PASSWORD '${AWKWARD_PASSWORD}'`,
    );
  await (await openStore(address('postgres'), { migrate: true })).close();
});
afterAll(() => server.stop());
afterEach(() => void vi.unstubAllEnvs());

/** The certificate is for localhost, and not for 127.0.0.1. `@name` in the query is one of the server's files. */
function address(user: string, query = '', host = '127.0.0.1', password = AWKWARD_PASSWORD) {
  return `postgres://${user}:${encodeURIComponent(password)}@${host}:${server.port}/shop?${query.replaceAll('@', `${server.dir}/`)}`;
}

async function isEncrypted(where) {
  const { context } = await openForTest(where);
  const statement = sql`SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;
  return (await context.db.read((tx) => tx.onlyRow({ ssl: column.flag }, statement))).ssl;
}

test.each([
  ['by_scram', '', true],
  ['postgres', 'sslmode=disable', false],
  ['postgres', 'host=@', false],
  ['by_scram', 'sslmode=require&channel_binding=require', true],
  ['by_scram', 'sslmode=verify-ca&sslrootcert=@ca.crt&target_session_attrs=read-write', true],
  ['by_cleartext', 'sslmode=require&ssl_min_protocol_version=TLSv1.3', true],
  ['by_cert', 'sslcert=@client.crt&sslkey=@client.key', true],
])('%s logs in with ?%s', async (user, query, encrypted) => {
  expect(await isEncrypted(address(user, query))).toBe(encrypted);
});

test('a store works with its host verified, and shows no password', async () => {
  const store = await openForTest(
    address('by_scram', 'sslmode=verify-full&sslrootcert=@ca.crt', 'localhost'),
  );
  await expectRoundTrip(store);
  expect(store.name + inspect(store, { depth: null, showHidden: true })).not.toContain(PASSWORD);
});

test.each([
  ['by_scram', 'sslmode=verify-full&sslrootcert=@ca.crt', 'UNREACHABLE', /secure connection.*host name/],
  [
    'by_scram',
    'sslmode=require&sslrootcert=@other-ca.crt',
    'UNREACHABLE',
    /secure connection.*with sslrootcert/,
  ],
  ['by_scram', 'sslmode=verify-ca', 'UNREACHABLE', /secure connection.*with sslrootcert/],
  [
    'by_cert',
    'sslcert=@client.crt&sslkey=@ca.key',
    'UNREACHABLE',
    /secure connection.*Check sslcert and sslkey/,
  ],
  ['by_cleartext', 'channel_binding=require', 'UNREACHABLE', /no login with channel binding/],
  ['postgres', 'channel_binding=require', 'UNREACHABLE', /no login with channel binding/],
  ['by_scram', 'sslmode=disable', 'ACCESS_DENIED', /no encryption/],
  ['by_cert', '', 'ACCESS_DENIED', /client certificate/],
  ['postgres', 'target_session_attrs=standby', 'UNSUPPORTED_SERVER', /is primary, but target_session_attrs/],
  [
    'postgres',
    'target_session_attrs=read-write&options=-c default_transaction_read_only=on',
    'READ_ONLY',
    /is read-only, but/,
  ],
])('%s is refused with ?%s', async (user, query, code, words) => {
  const { message, hint } = await expectRefusal(code, address(user, query));
  expect(`${message} ${hint}`).toMatch(words);
});

test('a wrong or missing password is refused, and PGPASSWORD supplies one', async () => {
  await expectRefusal('ACCESS_DENIED', address('by_scram', '', '127.0.0.1', PASSWORD), { migrate: true });
  const without = address('by_scram', '', '127.0.0.1', '');
  vi.stubEnv('PGPASSFILE', file('none'));
  expect((await expectRefusal('ACCESS_DENIED', without)).hint).toContain('asks for a password');
  vi.stubEnv('PGPASSWORD', AWKWARD_PASSWORD);
  await openForTest(without);
});

test('a server without TLS is refused if the address or the environment asks for it', async () => {
  const db = await postgres.create();
  const error = await expectRefusal('UNREACHABLE', changeAddress(db.address, { search: '?sslmode=require' }));
  expect(error.message).toContain('does not support SSL');
  vi.stubEnv('PGSSLMODE', 'require');
  await expectRefusal('UNREACHABLE', db.address);
  vi.unstubAllEnvs();
});

test('a pool lends its certificates and its password function, and none of its connections', async () => {
  const pem = (name) => readFileSync(file(name));
  const place = { host: 'localhost', port: server.port, database: 'shop', max: 1 };
  const ssl = { ca: pem('ca.crt'), cert: pem('client.crt'), key: pem('client.key') };
  const poolWith = (options) => {
    const pool = new pg.Pool(options);
    onTestFinished(() => pool.end());
    return pool;
  };
  for (const options of [
    { ...place, user: 'by_cert', ssl },
    { ...place, user: 'by_scram', ssl: { ca: ssl.ca }, password: async () => AWKWARD_PASSWORD },
    { max: 1, connectionString: address('by_scram', 'sslmode=verify-full&sslrootcert=@ca.crt', 'localhost') },
  ]) {
    const pool = poolWith(options);
    const only = await pool.connect();
    onTestFinished(() => only.release());
    expect(await isEncrypted(pool)).toBe(true);
  }
  await expectRefusal(
    'UNREACHABLE',
    poolWith({ ...place, user: 'postgres', ssl: { ca: pem('other-ca.crt') } }),
  );
});

test('a missing database is made only by a migration, and one that cannot hold all text is refused', async () => {
  const named = (name) => changeAddress(server.address, { pathname: `/${encodeURIComponent(name)}` });
  await expectRefusal('STORE_NOT_FOUND', named(`it's "größe"/?`));
  await openForTest((await openForTest(named(`it's "größe"/?`), { migrate: true })).name);
  await onPostgresServer(server.address, "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
  expect((await expectRefusal('UNSUPPORTED_SERVER', named('latin'), { migrate: true })).message).toContain(
    'LATIN1',
  );
});

test('an old server or a look-alike is refused by its version', () => {
  expect(['PostgreSQL 14.0 on x86_64', 'PostgreSQL 18beta1'].map(checkPostgresVersion)).toEqual([
    140_000, 180_000,
  ]);
  for (const [version, words] of [
    ['PostgreSQL 13.16 (Debian 13.16-1)', 'PostgreSQL 13.16, is too old'],
    ['PostgreSQL 9.6.24', 'too old'],
    ['CockroachDB CCL v24.2.0', 'is CockroachDB'],
    ['PostgreSQL 15.2-YB-2.25.0.0-b0', 'is YugabyteDB'],
    ['PostgreSQL 8.0.2 on i686-pc-linux-gnu, Redshift 1.0.7', 'is Redshift'],
  ])
    expect(() => checkPostgresVersion(version)).toThrow(words);
});
