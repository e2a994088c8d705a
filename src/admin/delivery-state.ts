import { sql, type Sql } from '../db/sql.js';
import { BLOCKED } from '../store/ordering/queues.js';

/** What a reference is doing, as an operator would say it. `blocked` is behind its ordering key. */
export const DELIVERY_STATES = ['ready', 'leased', 'delayed', 'blocked', 'suspended', 'held'] as const;

export type DeliveryState = (typeof DELIVERY_STATES)[number];

/** The state of the reference `r`. A delivery that waits for a retry is delayed. */
export function deliveryStateAt(now: number): Sql {
  return sql`CASE WHEN r.state = ${BLOCKED} THEN 'blocked' WHEN r.state = 'suspended' THEN 'suspended'
    WHEN r.state = 'held' THEN 'held' WHEN r.available_at <= ${now} THEN 'ready'
    WHEN r.lease_token = 0 THEN 'delayed' ELSE 'leased' END`;
}
