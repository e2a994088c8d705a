import { HIGHEST_ID, idBytes, type Id } from '../../core/ids.js';
import * as column from '../../db/columns.js';
import type { Database } from '../../db/database.js';
import { sql, type Sql } from '../../db/sql.js';
import { STARTED } from './server.js';
import { typed } from './values.js';

/** In milliseconds. A scan steps over the rows that have died since the last look. */
const LOOK_EVERY = 250;
/**
 * Now and then a look begins at the front. A server that recovers from a crashed backend keeps its start time, and may
 * give out again the ids of transactions that had not reached the disk.
 */
const FULL_LOOK = { every: 2_000, restPerLook: 100 };

interface Look {
  /** No arrival that was visible then has a lower id. */
  readonly lowest: Id;
  /** The transactions that were not visible: those from `xmax` on, and those that were running. */
  readonly xmax: string;
  readonly running: string;
  readonly started: number;
}

/**
 * Finds where the arrivals that are alive begin, so that a scan need not step over the dead ones that a long
 * transaction keeps. It is exact: an arrival either was visible at the last look, or is from a transaction that was not.
 */
export class LiveArrivals {
  private last: Look | undefined;
  private lookAt = 0;
  private fullLookAt = 0;

  constructor(private readonly db: Database) {}

  condition(): Sql | undefined {
    const now = performance.now();
    // A program that only makes a call or two has no use for it.
    this.lookAt ||= now + LOOK_EVERY;
    if (now >= this.lookAt) void this.look();
    return this.last && isFrom(this.last);
  }

  private async look(): Promise<void> {
    this.lookAt = Infinity;
    const start = performance.now();
    const from = start < this.fullLookAt ? this.last : undefined;
    const live = from ? isFrom(from) : sql`true`;
    const columns = { lowest: column.nullable(column.id), snapshot: column.text, started: column.int };
    const statement = sql`SELECT (SELECT id FROM spoolgc_arrivals WHERE ${live} ORDER BY id LIMIT 1) AS lowest,
      pg_current_snapshot()::text AS snapshot, ${STARTED} AS started`;
    try {
      const {
        lowest = HIGHEST_ID,
        snapshot,
        started,
      } = await this.db.read((tx) => tx.onlyRow(columns, statement));
      const [, xmax = '', running = ''] = snapshot.split(':');
      this.last = { lowest, xmax, running, started };
      if (!from)
        this.fullLookAt =
          start + Math.max(FULL_LOOK.every, FULL_LOOK.restPerLook * (performance.now() - start));
    } catch {
      [this.last, this.fullLookAt] = [undefined, 0];
    } finally {
      this.lookAt = performance.now() + LOOK_EVERY;
    }
  }
}

/** Another server, as after a failover, may give out the same transaction ids again. */
function isFrom({ lowest, xmax, running, started }: Look): Sql {
  return sql`id >= (SELECT CASE WHEN ${STARTED} <> ${started} THEN ''::bytea ELSE LEAST(${idBytes(lowest)},
    (SELECT id FROM (SELECT id FROM spoolgc_arrivals WHERE written_by >= ${typed(xmax, 'xid8')}
       UNION ALL SELECT id FROM spoolgc_arrivals WHERE written_by = ANY (${typed(`{${running}}`, 'xid8[]')}) OFFSET 0) late
     ORDER BY id LIMIT 1)) END)`;
}
