import { sql, type Sql } from '../db/sql.js';

/** What a reference is doing, as an operator would say it. `blocked` is behind its ordering key. */
export const STANDINGS = ['ready', 'leased', 'delayed', 'blocked', 'suspended', 'held'] as const;

export type Standing = (typeof STANDINGS)[number];

/** The standing of the reference `r`. A delivery that waits for a retry is delayed. */
export function standingAt(now: number): Sql {
  return sql`CASE WHEN r.state = 'parked' THEN 'blocked' WHEN r.state = 'suspended' THEN 'suspended'
    WHEN r.state = 'held' THEN 'held' WHEN r.available_at <= ${now} THEN 'ready'
    WHEN r.lease_token = 0 THEN 'delayed' ELSE 'leased' END`;
}
