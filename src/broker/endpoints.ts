import { idBytes, newId, type Id } from '../core/ids.js';
import * as column from '../db/columns.js';
import { FOR_UPDATE } from '../db/dialect.js';
import { byIds, type KeyList } from '../db/key-list.js';
import { NOTHING, sql, type Sql } from '../db/sql.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';

// A conversation has two endpoints, each a row in the store of its service. Their handles differ in the last bit.

/** For `due_at`: only a message from the other side can give the collector something to do. */
export const NEVER = Number.MAX_SAFE_INTEGER;

export const ENDPOINT = {
  handle: column.id,
  service: column.text,
  far_service: column.text,
  contract: column.text,
  is_remote: column.flag,
  sent: column.int,
  received: column.int,
  closed: column.flag,
  far_closed: column.flag,
  created_at: column.int,
  expires_at: column.int,
  due_at: column.int,
};

export type Endpoint = column.Row<typeof ENDPOINT>;

const lastDigit = (handle: Id) => parseInt(handle.slice(-1), 16);

export function isInitiator(handle: Id): boolean {
  return lastDigit(handle) % 2 === 0;
}

export function farHandle(handle: Id): Id {
  return handle.slice(0, -1) + (lastDigit(handle) ^ 1).toString(16);
}

export function newInitiatorHandle(): Id {
  const id = newId();
  return isInitiator(id) ? id : farHandle(id);
}

export function endpointsOf(handles: readonly Id[]): KeyList {
  return byIds('spoolgc_conversations', 'handle', handles.toSorted());
}

export function* readEndpoints(
  tx: Transaction,
  handles: readonly Id[],
  lock: Sql = NOTHING,
): Steps<Map<Id, Endpoint>> {
  const rows = yield* tx.rows(ENDPOINT, sql`SELECT t.* FROM ${endpointsOf(handles).rows} ${lock}`);
  return new Map(rows.map((row) => [row.handle, row]));
}

/** Locks an endpoint, and the far one if it is in this store, always in the same order. */
export function* lockEndpoint(tx: Transaction, handle: Id): Steps<Endpoint | undefined> {
  const seen = (yield* readEndpoints(tx, [handle])).get(handle);
  if (!seen) return undefined;
  return (yield* readEndpoints(
    tx,
    seen.is_remote || seen.closed ? [handle] : [handle, farHandle(handle)],
    FOR_UPDATE,
  )).get(handle);
}

export type NewEndpoint = Pick<
  Endpoint,
  'handle' | 'service' | 'far_service' | 'contract' | 'is_remote' | 'created_at' | 'expires_at'
>;

/** In one statement. */
export function insertEndpoints(tx: Transaction, endpoints: readonly NewEndpoint[]): Steps<void> {
  return tx.insert(
    'spoolgc_conversations (handle, service, far_service, contract, is_remote, created_at, expires_at, due_at)',
    endpoints.map(({ handle, service, far_service, contract, is_remote, created_at, expires_at }) => [
      idBytes(handle),
      service,
      far_service,
      contract,
      Number(is_remote),
      created_at,
      expires_at,
      expires_at,
    ]),
  );
}

export function updateEndpoint(tx: Transaction, handle: Id, assignments: Sql): Steps<void> {
  return tx.defer(endpointsOf([handle]).update(tx.db, assignments));
}
