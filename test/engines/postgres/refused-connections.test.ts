// A server that is up but takes no connection for now is an outage, like one that is down.
import { randomBytes } from 'node:crypto';
import { expect, inject, onTestFinished, test } from 'vitest';
import { servedStore } from '../../http/api-support.js';
import { postgres } from '../../support/engines.js';
import { changeAddress } from '../../support/mysql-address.js';
import { onPostgresServer } from '../../support/postgres-driver.js';
import { expectRefusal } from '../support.js';

const onServer = (statement: string) => onPostgresServer(inject('postgresServer'), statement);

/** Returns the function that lets connections in again. */
async function shutOut({ address }: { address: string }) {
  const name = new URL(address).pathname.slice(1);
  await onServer(`ALTER DATABASE ${name} ALLOW_CONNECTIONS false`);
  await onServer(`SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '${name}'`);
  return () => onServer(`ALTER DATABASE ${name} ALLOW_CONNECTIONS true`);
}

test('while a database allows no connections, the HTTP API asks its clients to try again', async () => {
  const { db, refusal, get } = await servedStore({ engine: postgres });
  const letIn = await shutOut(db);
  expect(await refusal('GET', 'topics')).toMatch(/^503 UNREACHABLE .*not currently accepting connections/);
  await letIn();
  await get('topics');
});

test('a role at its limit of connections is an outage', async () => {
  const role = `spoolgc_${randomBytes(6).toString('hex')}`;
  await onServer(`CREATE ROLE ${role} LOGIN PASSWORD 'p' CONNECTION LIMIT 0`);
  onTestFinished(() => onServer(`DROP ROLE ${role}`));
  const address = changeAddress(inject('postgresServer'), {
    username: role,
    password: 'p',
    pathname: '/postgres',
  });
  expect((await expectRefusal('UNREACHABLE', address)).message).toContain('too many connections');
});

test("a statement's own failure with the same SQLSTATE is no outage", async () => {
  const db = await postgres.create();
  const store = await db.open();
  await db.query(
    "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE SQLSTATE ''55000''; END'",
  );
  await db.query('CREATE TRIGGER refuse BEFORE INSERT ON spoolgc_topics EXECUTE FUNCTION refuse()');
  await expect(store.topic('t')).rejects.toMatchObject({ code: 'DATABASE_ERROR', cause: { code: '55000' } });
});
