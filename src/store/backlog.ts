import { idBytes } from '../core/ids.js';
import { onIndex, sortsAfter } from '../db/dialect.js';
import { sql, type Sql } from '../db/sql.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { BLOCKED } from './ordering/queues.js';
import { REFERENCE, REFERENCE_COLUMNS, type Reference, type ReferenceState } from './references.js';

/** Where a reference stands among its holder's. */
export type Place = Pick<Reference, 'available_at' | 'message_id'>;

/** A stretch of one holder's references in one state, in the order of their index: oldest first. */
export interface BacklogRange {
  readonly holderId: number;
  readonly state: ReferenceState;
  readonly after?: Place | undefined;
  /** A further condition on the reference `t`. */
  readonly only?: Sql | undefined;
  readonly limit: number;
}

export type Stretch = Pick<BacklogRange, 'holderId' | 'state' | 'only'>;

const VISITED_PER_PAGE = 2_000;

/** What follows SELECT's column list. */
export function backlogQuery({ holderId, state, after, only, limit }: BacklogRange): Sql {
  const rest =
    after && sortsAfter({ 't.available_at': after.available_at, 't.message_id': idBytes(after.message_id) });
  return sql`FROM ${onIndex('spoolgc_refs', 'spoolgc_refs_by_holder', 't')}
    WHERE t.holder_id = ${holderId} AND t.state = ${state} AND ${rest ?? sql`1 = 1`} AND ${only ?? sql`1 = 1`}
    ORDER BY t.available_at, t.message_id LIMIT ${limit}`;
}

export function readBacklog(tx: Transaction, range: BacklogRange): Steps<Reference[]> {
  return tx.rows(REFERENCE, sql`SELECT ${REFERENCE_COLUMNS} ${backlogQuery(range)}`);
}

/** A reference, and which of several stretches it was found in. */
export type Visited = Reference & { readonly stretch: number };

/** The next `limit` references of the stretches, taken one after another. It takes no lock. */
export function* readStretches(
  tx: Transaction,
  stretches: readonly Stretch[],
  last: Visited | undefined,
  limit: number,
): Steps<Visited[]> {
  const page: Visited[] = [];
  for (let stretch = last?.stretch ?? 0; stretch < stretches.length && page.length < limit; stretch++) {
    if (stretch > (last?.stretch ?? 0)) yield* breathe();
    const rest = { after: last?.stretch === stretch ? last : undefined, limit: limit - page.length };
    for (const reference of yield* readBacklog(tx, { ...(stretches[stretch] as Stretch), ...rest }))
      page.push({ ...reference, stretch });
  }
  return page;
}

/** A holder's references, by the states in the order that a delivery takes, so that none slips into one already passed. */
export function wholeBacklog(holderId: number, only?: Sql): Stretch[] {
  return ([BLOCKED, 'queued', 'suspended', 'held'] as const).map((state) => ({ holderId, state, only }));
}

/** Shows `visit` the whole stretch, a page at a time, without locks. */
export function* visitBacklog(
  tx: Transaction,
  stretch: Stretch,
  visit: (page: Reference[]) => Steps<void>,
): Steps<void> {
  let after: Reference | undefined;
  do {
    const page: Reference[] = yield* readBacklog(tx, { ...stretch, after, limit: VISITED_PER_PAGE });
    yield* visit(page);
    after = page[VISITED_PER_PAGE - 1];
    if (after) yield* breathe();
  } while (after);
}

/** Only what the index itself holds. */
export function readPlaces(tx: Transaction, range: BacklogRange): Steps<Place[]> {
  const { available_at, message_id } = REFERENCE;
  return tx.rows(
    { available_at, message_id },
    sql`SELECT t.available_at, t.message_id ${backlogQuery(range)}`,
  );
}
