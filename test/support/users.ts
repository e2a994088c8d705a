import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { changeAddress, connectionOptions } from './mysql-address.js';

/** The address of `db` for a new user who may only read and write its rows. */
export async function addressForRowsOnly(db, password: string) {
  const user = `spoolgc_${randomBytes(6).toString('hex')}`;
  await db.query("CREATE USER ?@'%' IDENTIFIED BY ?", [user, password]);
  onTestFinished(() => db.query("DROP USER ?@'%'", [user]));
  const { database } = connectionOptions(db.address);
  await db.query("GRANT SELECT, INSERT, UPDATE, DELETE ON ??.* TO ?@'%'", [database, user]);
  return changeAddress(db.address, {
    username: user,
    password: encodeURIComponent(password),
    search: 'allowPublicKeyRetrieval=true',
  });
}
