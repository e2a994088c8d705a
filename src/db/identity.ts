import { newId, type Id } from '../core/ids.js';
import type { Database } from './database.js';
import { readMysqlPlace, type MysqlPlace } from './mysql-place.js';
import { sql } from './sql.js';
import { SqliteDatabase } from './sqlite.js';
import type { Transaction } from './transaction.js';
import { awaited, type Work } from './work.js';

/** The keys that this process has given out, by each stored id with each place or address that led to it. */
const keys = new Map<string, Id>();

function keyFor(storedId: Id, places: string[]): Id {
  const names = places.map((place) => `${storedId} ${place}`);
  const key = names.map((name) => keys.get(name)).find(Boolean) ?? newId();
  for (const name of names) keys.set(name, key);
  return key;
}

/** Tells a store from every other. Its stored id does not, since a restored dump or a copied file has the same. */
export class StoreIdentity {
  /** The MySQL nodes that are known to have the store. */
  private nodes: Set<string>;

  private constructor(
    readonly storedId: Id,
    /** Equal, within this process, for all opens of one store. */
    readonly key: Id,
    private home?: MysqlPlace,
  ) {
    this.nodes = new Set(home && [home.node]);
  }

  get knownNodes(): string[] {
    return [...this.nodes];
  }

  static async of(db: Database, storedId: Id): Promise<StoreIdentity> {
    if (db instanceof SqliteDatabase)
      return new StoreIdentity(storedId, keyFor(storedId, [db.file.inode ?? db.name]));
    // In a transaction, which a proxy sends to the primary.
    const home = await db.transaction(readMysqlPlace);
    // A store follows its address, so one opened after a failover is the one that was opened before it.
    return new StoreIdentity(storedId, keyFor(storedId, [home.place, db.name]), home);
  }

  /** Whether a caller's MySQL transaction, which is on `node`, is where the store lives. */
  *livesAt(node: string, tx: Transaction): Work<boolean> {
    if (this.nodes.has(node)) return true;
    const { place } = yield* readMysqlPlace(tx);
    if (place !== this.home?.place) {
      const home = yield* awaited(
        tx.db.transaction(function* (own) {
          // A demoted server refuses this, which makes the store follow its address to the new primary.
          yield* own.write(sql`DELETE FROM spoolgc_store WHERE 0`);
          return yield* readMysqlPlace(own);
        }),
      );
      [this.home, this.nodes] = [home, new Set([home.node])];
      if (place !== home.place) return false;
    }
    this.nodes.add(node);
    return true;
  }
}
