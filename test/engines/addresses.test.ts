// Addresses are only parsed here. Nothing connects to the hosts that they name.
import { mkdirSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { mysqlAddress, parseServerAddress } from '../../src/engines/mysql/address.js';
import { parseAddress } from '../../src/engines/open.js';
import { runCli } from '../support/cli.js';
import { tempDir } from '../support/temp-dir.js';

const SHOP = 'mysql://app:hunter2@db.example.com:25060/shop';

function pem(name: string) {
  const path = join(tempDir(), name);
  writeFileSync(path, `-----BEGIN ${name}`);
  return path;
}

function tlsOf(address: string) {
  const { ssl } = parseAddress(address).options;
  if (typeof ssl !== 'object') return ssl ?? 'plain';
  if (!ssl.rejectUnauthorized) return 'encrypted';
  return ssl.verifyIdentity ? 'host' : 'authority';
}

describe("a server's address", () => {
  test.each([
    `"${SHOP}"`,
    `'${SHOP}'\r\n`,
    `\ufeff ${SHOP}/\n`,
    'mysql2://app:hunter2@db.example.com:25060/shop?encoding=utf8mb4&reconnect=true',
    'trilogy://app:hunter2@db.example.com:25060/shop',
    'mysql+pymysql://app:hunter2@db.example.com:25060/shop?charset=utf8mb4',
    'jdbc:mysql://db.example.com:25060/shop?user=app&password=hunter2&useUnicode=true&serverTimezone=UTC',
    'jdbc:mariadb://db.example.com:25060/shop?password=hunter2&user=app',
    `${SHOP}?connection_limit=5&pool_timeout=0&connect_timeout=30`,
    `${SHOP}?serverVersion=8.0.32&charset=utf8mb4`,
    `${SHOP}?ssl={"rejectUnauthorized":true}`,
  ])('%j is read, and named without its password', (address) => {
    const { name, options, holdsPassword } = parseAddress(address);
    const place = { user: 'app', host: 'db.example.com', port: 25060, database: 'shop' };
    expect(options).toMatchObject({ ...place, password: 'hunter2' });
    expect(holdsPassword).toBe(true);
    expect(name).not.toContain('hunter2');
    expect(parseAddress(name)).toMatchObject({ name, options: { ...place, ssl: options.ssl } });
    expect(parseServerAddress(address).name).toBe(name);
  });

  test.each([
    ['ssl-mode=DISABLED', 'plain'],
    ['useSSL=false&allowPublicKeyRetrieval=true', 'plain'],
    ['ssl-mode=PREFERRED', 'encrypted'],
    ['ssl-mode=REQUIRED', 'encrypted'],
    ['sslmode=require', 'encrypted'],
    ['useSSL=true&requireSSL=false', 'encrypted'],
    ['tls=skip-verify', 'encrypted'],
    ['sslaccept=accept_invalid_certs', 'encrypted'],
    ['ssl={"rejectUnauthorized":false}', 'encrypted'],
    ['ssl-mode=REQUIRED&ssl-ca=CA_FILE', 'authority'],
    ['sslMode=VERIFY_CA', 'authority'],
    ['useSSL=true&verifyServerCertificate=true', 'authority'],
    ['ssl_mode=VERIFY_IDENTITY', 'host'],
    ['sslMode=verify-full', 'host'],
    ['tls=true', 'host'],
    ['sslaccept=strict', 'host'],
    ['sslcert=CA_FILE', 'host'],
    ['ssl={}', 'host'],
    ['ssl=%7B%22rejectUnauthorized%22%3Atrue%7D', 'host'],
    ['ssl={"rejectUnauthorized":false}&sslaccept=strict', 'host'],
    ['ssl_ca=CA_FILE&ssl_verify_cert=true&ssl_verify_identity=true', 'host'],
    ['ssl=Amazon%20RDS', 'Amazon RDS'],
  ])('with ?%s gets at least the security that it asks for: %s', (query, expected) => {
    expect(tlsOf(`${SHOP}?${query.replace('CA_FILE', pem('ca'))}`)).toBe(expected);
  });

  test('is read as its own driver reads it, where two drivers use one word', () => {
    const ofMariaDb = 'jdbc:mariadb://db.example.com/shop?useSsl=true';
    expect([tlsOf(ofMariaDb), tlsOf(parseAddress(ofMariaDb).name)]).toEqual(['host', 'host']);
    const files = (query) => parseAddress(`${SHOP}?${query}`).options.ssl;
    const content = Buffer.from('-----BEGIN a');
    expect(files(`sslcert=${pem('a')}`)).toMatchObject({ ca: content, cert: undefined });
    expect(files(`sslcert=${pem('a')}&sslkey=${pem('b')}`)).toMatchObject({ ca: undefined, cert: content });
  });

  test('may give a socket and no host, a limit of connections, a time zone and a user with an @', () => {
    const { options, connections } = parseAddress(
      'mysql://app@site:pw@/a@b?unix_socket=/cloudsql/p:r:i&connection_limit=3&timezone=+02:00',
    );
    expect(options).toMatchObject({ user: 'app@site', password: 'pw', database: 'a@b' });
    expect(options).toMatchObject({ socketPath: '/cloudsql/p:r:i', timezone: '+02:00' });
    expect(connections).toBe(3);
  });

  test.each([
    ['sslidentity=client.p12', /option sslidentity/],
    ['tlsVersions=TLSv1.3', /option tlsVersions/],
    ['ssl-mode=REQUIERD', /value for ssl-mode/],
    ['ssl={rejectUnauthorized:true}', /value for ssl /],
    ['ssl={"minVersion":"TLSv1.3"}', /value for ssl /],
    ['allowPublicKeyRetrieval=ture', /value for allowPublicKeyRetrieval/],
    ['connection_limit=0', /value for connection_limit/],
    ['ssl-ca=', /no value for ssl-ca/],
    ['ssl=true&ssl=true', /ssl twice/],
    ['socket=/a&socketPath=/b', /both socket and socketPath/],
    ['useSSL=false&sslMode=REQUIRED', /off with useSSL, and on with sslMode/],
    ['ssl=false&ssl-ca=ca.pem', /off with ssl, and on with ssl-ca/],
  ])('with ?%s is refused, naming the option', (query, words) => {
    expect(() => parseAddress(`${SHOP}?${query}`)).toThrow(words);
  });

  test.each(['undefined', '${DB_NAME}', '$(DB_NAME)', '$DB_NAME', '{{ db }}'])(
    'with %s for its database is refused',
    (database) => {
      expect(() => parseAddress(`mysql://app@db.example.com/${database}`)).toThrow(/unset variable/);
    },
  );

  test.each(['a@b', 'a b', 'a/b?c#d', '50%', '.', '..', 'a:b', '`"\'', 'größe_店', '${x}', 'undefined'])(
    'has a name that can be typed again when its user, database and socket are called %s',
    (word) => {
      const options = { user: word, database: word, socketPath: `/run/${word}` };
      expect(parseAddress(mysqlAddress(options).name).options).toMatchObject(options);
    },
  );
});

describe("a file's address", () => {
  test.each([
    ['dev.db', 'dev.db'],
    ['"dev.sqlite3"\r\n', 'dev.sqlite3'],
    ['data/store', 'data/store'],
    ['file:./dev.db', 'dev.db'],
    ['file:dev.db?connection_limit=1&mode=rwc', 'dev.db'],
    ['file:///srv/my%20shop.db', '/srv/my shop.db'],
    ['file://localhost/srv/dev.db', '/srv/dev.db'],
    ['sqlite:dev.db', 'dev.db'],
    ['sqlite3:db/development.sqlite3', 'db/development.sqlite3'],
    ['jdbc:sqlite:/srv/dev.db', '/srv/dev.db'],
    ['sqlite://dev.db', 'dev.db'],
    ['sqlite:///dev.db', 'dev.db'],
    ['sqlite:///./data/dev.db', 'data/dev.db'],
    ['sqlite:////srv/dev.db', '/srv/dev.db'],
  ])('%j is the file %s', (address, path) => {
    expect(parseAddress(address)).toMatchObject({ engine: { name: 'sqlite' }, name: resolve(path) });
  });

  test('with three slashes is the file whose folder exists, and is refused if both do', () => {
    const [before, here, elsewhere] = [process.cwd(), realpathSync(tempDir()), tempDir()];
    process.chdir(here);
    onTestFinished(() => process.chdir(before));
    mkdirSync('spoolgc-data');
    expect(parseAddress('sqlite:///spoolgc-data/a.db').name).toBe(join(here, 'spoolgc-data/a.db'));
    expect(parseAddress(`sqlite://${elsewhere}/a.db`).name).toBe(join(elsewhere, 'a.db'));
    mkdirSync(join(here, elsewhere), { recursive: true });
    expect(() => parseAddress(`sqlite://${elsewhere}/a.db`)).toThrow(/may mean/);
  });

  test.each([
    ['sqlite::memory:', /:memory:/],
    ['sqlite:///:memory:', /:memory:/],
    ['file:a.db?mode=memory', /value for mode/],
    ['file:a.db?mode=ro', /value for mode/],
    ['file:a.db?vfs=unix-none', /option vfs/],
    ['sqlite://', /names no file/],
    ['file:${DB_FILE}', /neither/],
  ])('%s is refused', (address, words) => {
    expect(() => parseAddress(address)).toThrow(words);
  });

  test.each([
    ...['root@127.0.0.1:3306', 'localhost:3306/shop', 'localhost', '127.0.0.1', 'db.example.com'],
    ...['undefined', 'undefined.db', 'null', '[object Object]', 'DATABASE_URL', 'STORE=a.db', '--json'],
    ...['$(DB_URL)', '${DB_URL}', '$DB_URL', '%DB_URL%', '{{ url }}', '<address>', '~/a.db', '"a.db'],
  ])('%s is refused, and is a file with ./ in front', (address) => {
    expect(() => parseAddress(address)).toThrow(/neither a URL nor plainly a path/);
    const { name } = parseAddress(`./${address}`);
    expect([name, parseAddress(name).name]).toEqual([resolve(address), resolve(address)]);
  });

  test('that init refuses leaves no file', async () => {
    const cwd = tempDir();
    const { stderr } = await runCli(['init'], { store: 'undefined', cwd });
    expect(stderr).toContain('put ./ in front');
    expect(readdirSync(cwd)).toEqual([]);
  });
});
