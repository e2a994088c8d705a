import type { Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import { arrivalOf, arriveInPlace, fitsInRow } from '../publish/arrive.js';
import { checkPublish } from '../publish/checks.js';
import { draftOf } from '../publish/draft.js';
import { readRouting, recipientsOf } from '../publish/routing.js';
import type { TicketedTransaction } from '../store/ticket.js';
import { checkRoomInProperties, isEnding, routeQueue, serviceTopic, type Said } from './dialog.js';
import { farHandle, readEndpoints, type Endpoint } from './endpoints.js';

// In a caller's transaction a side only leaves what it says as an arrival, and locks nothing.

/** Stands in the `topic` of an arrival, so that a later call of the same transaction finds it. */
const endOf = (handle: Id) => `end:${handle}`;

/** As it will be, with the ends that this transaction has said. */
export function* endpointOnceCommitted(tx: TicketedTransaction, handle: Id): Steps<Endpoint | undefined> {
  const endpoint =
    (yield* tx.fresh((own) => readEndpoints(own, [handle]))).get(handle) ??
    (yield* readEndpoints(tx, [handle])).get(handle);
  const [own, far] = [endOf(handle), endOf(farHandle(handle))];
  const said = yield* tx.rows(
    { topic: column.text },
    sql`SELECT topic FROM spoolgc_arrivals WHERE kind = 'said' AND topic IN (${own}, ${far})`,
  );
  const ends = said.map(({ topic }) => topic);
  return (
    endpoint && {
      ...endpoint,
      closed: endpoint.closed || ends.includes(own),
      far_closed: endpoint.far_closed || ends.includes(far),
    }
  );
}

/** Returns the subscription that will have work. */
export function* sayLater(tx: TicketedTransaction, endpoint: Endpoint, said: Said): Steps<string> {
  const [{ handle, far_service, is_remote }, { type, body, contentType, properties }] = [endpoint, said];
  // After the commit nobody could be told of a refusal, and the arrival would never go.
  checkRoomInProperties(endpoint, said);
  const draft = draftOf({ body, contentType, properties });
  yield* draft.content.buffer(Infinity);
  const route = yield* readRouting(tx, is_remote ? routeQueue(far_service) : serviceTopic(far_service));
  // A conversation must be able to end even if the queue is full or gone.
  if (!isEnding(type)) {
    yield* checkPublish(tx, route, [{ draft, recipients: recipientsOf(draft, route) }]);
  }
  const message = arrivalOf(draft, isEnding(type) ? endOf(handle) : route.topic);
  const arrival = { ...message, kind: 'said' as const, header: { ...message.header, handle, type } };
  yield* fitsInRow(draft) ? tx.follow([arrival]) : arriveInPlace(tx, draft, arrival, route.now);
  yield* tx.complete();
  return is_remote ? route.topic : far_service;
}
