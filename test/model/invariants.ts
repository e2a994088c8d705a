import { createHash } from 'node:crypto';
import { expect } from 'vitest';
import type { Message } from '../../src/index.js';
import { countErrors, idsIn } from '../support/collecting.js';
import {
  areBooksBehind,
  arrivedIds,
  haveRemovedHoldersReferences,
  MARKED,
  presentIds,
  replayingNames,
} from './bookkeeping.js';
import type { Real } from './command.js';
import type { Model } from './model.js';

/** What must be true after every command, whether or not the bookkeeping are done. It does not do them. */
export async function expectRows(model: Model, real: Real) {
  expect(await presentIds(real), 'the stored messages').toEqual(model.stored.sort());
  expect(await countErrors(real.db), 'counts that differ from the references').toEqual({});
  await expectReferences(model, real);
}

/** What a user sees. */
export async function expectInvariants(model: Model, real: Real) {
  const wereBehind = await areBooksBehind(real);
  await expectReport(model, real);
  expect(await areBooksBehind(real), 'bookkeeping left undone by a report').toBe(false);
  if (wereBehind) await expectRows(model, real);
  expect((await real.store.check()).findings, 'what check finds').toEqual([]);
}

export async function readReferences({ db }: Real) {
  const rows = await db.query(
    `SELECT r.message_id, r.state, r.attempts, h.name FROM spoolgc_refs r
     JOIN spoolgc_holders h ON h.id = r.holder_id WHERE h.live_name IS NOT NULL AND r.lease_token <> ${MARKED}`,
  );
  return rows.map(({ name, message_id, state, attempts }) => ({
    holder: String(name),
    id: idsIn(message_id)[0],
    suspended: state === 'suspended',
    attempts,
  }));
}

async function expectReferences(model: Model, real: Real) {
  const inWords = ({ holder, id, attempts, suspended }) =>
    `${holder} ${id} attempts=${attempts} suspended=${suspended}`;
  const [arrived, replaying] = [await arrivedIds(real), await replayingNames(real)];
  const isRouted = ({ holder, id }) => !arrived.includes(id) && !replaying.includes(holder);
  expect((await readReferences(real)).filter(isRouted).map(inWords).sort(), 'the references').toEqual(
    model.references.filter(isRouted).map(inWords).sort(),
  );
}

async function expectReport(model: Model, real: Real) {
  const report = await real.store.report();
  // Until the collector has released them, they make a message look as if it had another holder.
  const isExact = !(await haveRemovedHoldersReferences(real));
  for (const figure of ['messages', 'bytes'] as const) {
    expect(report[figure], `the report's ${figure}`).toMatchObject({
      stored: model.roomOf(model.stored)[figure],
      held: model.roomOf(model.held)[figure],
      collectable: model.collectable[figure],
    });
  }
  expect(
    Object.fromEntries(
      report.holders.map(({ name, messages, bytes, exclusiveBytes, expired }) => [
        name,
        { messages, bytes, exclusiveBytes, expired },
      ]),
    ),
    "the report's holders",
  ).toEqual(
    Object.fromEntries(
      model.holderNames.map((name) => [
        name,
        {
          ...model.amountOf(model.heldBy(name)),
          exclusiveBytes: isExact
            ? model.exclusiveBytesOf(name)
            : expect.toSatisfy((bytes) => bytes <= model.exclusiveBytesOf(name)),
          expired: model.expired.get(name) ?? 0,
        },
      ]),
    ),
  );
}

export async function expectUnaltered(model: Model, id: string, message: Message | undefined) {
  const { body, attachment } = model.message(id);
  expect((await message?.bytes())?.equals(body), `the body of ${id} is unaltered`).toBe(true);
  if (!attachment) return;
  const found = await message?.part('attachment').bytes();
  expect(found?.equals(attachment), `the attachment of ${id} is unaltered`).toBe(true);
}

export async function expectHeldUnaltered(model: Model, { store }: Real) {
  await Promise.all(model.held.map(async (id) => expectUnaltered(model, id, await store.get(id))));
}

const digestOf = (bytes: Buffer) => createHash('sha1').update(bytes).digest('hex');

const TABLES = [
  ...['arrivals', 'spool', 'parts', 'refs', 'refcount_log_1', 'refcount_log_2', 'active_refcount_log'],
  ...['refcount_totals', 'zero_sum', 'usage_log', 'usage_totals'],
  ...['shares', 'detached_parts'],
  ...['deadlines', 'order_lines', 'order_turns', 'order_wakes', 'idempotency_keys', 'topics', 'store'],
];

/** Any call may do bookkeeping that are behind. Then the invariants alone tell that it changed nothing else. */
export async function expectNoChange(real: Real, action: () => Promise<unknown>) {
  if (await areBooksBehind(real)) return void (await action());
  const inWords = (row: object) =>
    Object.values(row).map((value) => (Buffer.isBuffer(value) ? digestOf(value) : value));
  const rowsOf = async (table: string) =>
    (await real.db.query(`SELECT * FROM spoolgc_${table}`)).map(inWords);
  const dump = async () => JSON.stringify(await Promise.all(TABLES.map(rowsOf)));
  const before = await dump();
  await action();
  expect(await dump(), 'the rows of the store').toBe(before);
}
