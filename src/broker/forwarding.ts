import { idBytes } from '../core/ids.js';
import { PermanentFailure } from '../core/permanent-failure.js';
import { SECOND } from '../core/time.js';
import type { Database } from '../db/database.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { sql } from '../db/sql.js';
import { awaited, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { leaseLost } from '../delivery/acknowledge.js';
import type { Delivery } from '../delivery/delivery.js';
import { work } from '../delivery/work.js';
import type { Worker } from '../delivery/worker.js';
import { readClock } from '../store/clock.js';
import { Context } from '../store/context.js';
import { definitionOf, type Definitions } from './catalogue.js';
import { checkAccepts } from './conversations.js';
import { arrive, isEnding, routeQueue, type Envelope, type Said } from './dialog.js';
import { insertEndpoints, isInitiator, NEVER, readEndpoints } from './endpoints.js';

/** An outage of any length suspends nothing. */
export const FORWARDING_RETRY = { attempts: 1_000_000_000, delay: SECOND / 2, maxDelay: 15 * SECOND };
const CONVERSATIONS_AT_ONCE = 4;

async function checkStillLeased(source: Database, { lease }: Delivery): Promise<void> {
  const stands = await source.read((tx) =>
    tx.row(
      {},
      sql`SELECT 1 FROM spoolgc_refs WHERE message_id = ${idBytes(lease.messageId)} AND holder_id = ${lease.holderId} AND lease_token = ${lease.token}`,
    ),
  );
  if (!stands) throw leaseLost([lease], 'Another daemon has forwarded it.');
}

/** In the far store; false if that lacks the conversation. The endpoint's count makes a repeat harmless. */
function* accept(
  tx: Transaction,
  envelope: Envelope,
  said: Said,
  confirmFirst: () => Promise<void>,
): Steps<boolean> {
  const { handle, number, from, to, contract } = envelope;
  const lock = () => readEndpoints(tx, [handle], FOR_UPDATE);
  let endpoint = (yield* lock()).get(handle);
  if (!endpoint && number === 1 && !isInitiator(handle)) {
    yield* checkAccepts(tx, to, contract);
    // Without a way back, the conversation could never end.
    yield* definitionOf(tx, 'route', from);
    const created_at = yield* readClock(tx);
    yield* insertEndpoints(tx, [
      {
        handle,
        service: to,
        far_service: from,
        contract,
        is_remote: true,
        created_at,
        expires_at: NEVER,
      },
    ]);
    // A forwarder that was frozen may wake after the whole conversation has come and gone.
    yield* awaited(confirmFirst());
    endpoint = (yield* lock()).get(handle);
  }
  if (endpoint) yield* arrive(tx, endpoint, number, said);
  return endpoint !== undefined;
}

/** Moves the messages for a service that lives in another store there, in order for each conversation. */
export function startForwarder(
  store: Context,
  service: string,
  { address, withheld }: Definitions['route'],
): Worker & { closeRoute(): Promise<void> } {
  let opening: Promise<Context> | undefined;
  const open = () => Context.open(address, { migrate: false, connections: CONVERSATIONS_AT_ONCE });
  async function forward(delivery: Delivery): Promise<void> {
    const { envelope, properties } = delivery.properties as {
      envelope?: Envelope;
      properties?: Record<string, unknown>;
    };
    if (!envelope) throw new PermanentFailure('It was published to a route, not sent in a conversation.');
    if (withheld) {
      throw new Error(
        'This store is a copy, so its route is withheld. If the copy replaces its source, declare the route again with `spoolgc broker route`.',
      );
    }
    const far = await (opening ??= open()).catch((error: unknown) => {
      opening = undefined;
      throw error;
    });
    const said = {
      type: envelope.type,
      body: await delivery.bytes(),
      contentType: delivery.contentType,
      properties,
    };
    const isKnown = await far.db.transaction((tx) =>
      accept(tx, envelope, said, () => checkStillLeased(store.db, delivery)),
    );
    // An endpoint is collected only after our end has reached it, so only that can rightly find it gone.
    if (!isKnown && !isEnding(envelope.type)) {
      throw new PermanentFailure(
        "The route's store does not know the conversation. Was the route changed, or that store restored from a backup?",
      );
    }
    far.wakeups.wake([envelope.to]);
  }
  const worker = work(store, routeQueue(service), forward, {
    concurrency: CONVERSATIONS_AT_ONCE,
    stopTimeout: 3 * SECOND,
  });
  return Object.assign(worker, { closeRoute: async () => (await opening?.catch(() => undefined))?.close() });
}
