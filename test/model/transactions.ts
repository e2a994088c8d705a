import fc from 'fast-check';
import { expect } from 'vitest';
import { SpoolgcError, type WriteOptions } from '../../src/index.js';
import type { Isolation } from '../support/driver.js';
import type { CallerTransaction } from '../support/engines.js';
import type { Real } from './command.js';
import { expectNoChange } from './invariants.js';

interface CallersWay {
  end: 'commit' | 'rollback';
  /** For PostgreSQL. On the others the transaction has the engine's default level. */
  isolation: Isolation;
  /** On SQLite only a call through an adapter leaves arrivals. */
  adapted?: boolean;
  /** It ends once the call has run this many statements, if it runs more. */
  cutAfter?: number;
  /** What happens between that end and the call's next statement. */
  next?: 'nothing' | 'bookkeeping' | 'begin' | 'refusal';
}

/** Whose transaction a call runs in, and how a caller's ends. */
export type Via = 'store' | CallersWay;

const cutAfter = fc.oneof(fc.integer({ min: 1, max: 5 }), fc.integer({ min: 1, max: 14 }));
const isolation = fc.constantFrom('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE');
const way = (end: CallersWay['end'], fields: object) =>
  fc.record({ end: fc.constant(end), isolation, ...fields });

export const via: fc.Arbitrary<Via> = fc.oneof(
  { weight: 6, arbitrary: fc.constant('store') },
  { weight: 7, arbitrary: way('commit', { adapted: fc.constantFrom(true, true, false) }) },
  { weight: 2, arbitrary: way('rollback', { adapted: fc.boolean() }) },
  { weight: 2, arbitrary: way('commit', { cutAfter, next: fc.constantFrom('nothing', 'bookkeeping') }) },
  { weight: 1, arbitrary: way('rollback', { cutAfter, next: fc.constantFrom('nothing', 'begin') }) },
);

/** Also as Kysely and Prisma do it, which run no statement after the end. The call then cannot tidy up. */
export const publishVia: fc.Arbitrary<Via> = fc.oneof(
  { weight: 7, arbitrary: via },
  { weight: 1, arbitrary: way('commit', { cutAfter, next: fc.constant('refusal') }) },
);

function adapterOn({ connection, query }: CallerTransaction, beforeStatement: () => Promise<void>) {
  return {
    transaction: connection,
    select: (text, values) => beforeStatement().then(() => query(text, values)),
    async change(text, values) {
      await beforeStatement();
      if ('inTransaction' in connection) return connection.prepare(text).run(values).changes;
      if ('escapeIdentifier' in connection) return (await connection.query(text, values)).rowCount;
      return (await connection.query(text))[0].affectedRows;
    },
  };
}

type Call = (options: WriteOptions) => Promise<unknown>;

/** Says whether the call came to its end. Only one whose transaction ends under it may fail. */
async function inCallersTransaction(
  real: Real,
  { end, isolation, adapted, cutAfter, next }: CallersWay,
  call: Call,
) {
  const { bookkeeping, db } = real.store.context;
  const isAdapted = adapted ?? true;
  const mustLeaveLockFree = isAdapted && db.engine.name === 'sqlite';
  // There a call waits only a moment for the bookkeeping, which would leave its result to the machine's speed.
  if (mustLeaveLockFree) await bookkeeping.catchUp();
  const caller = await real.db.begin(db.engine.name === 'postgres' ? { isolation } : {});
  if (mustLeaveLockFree) await caller.rollback().then(() => caller.query('BEGIN'));

  let [statements, isCut] = [0, false];
  async function cutIfDue() {
    if (statements++ === cutAfter) await cut();
    if (isCut && next === 'refusal')
      throw new SpoolgcError('INVALID_CONNECTION', 'The transaction is over.', '');
  }
  async function cut() {
    isCut = true;
    await caller[end]();
    if (next === 'bookkeeping') await real.other.context.bookkeeping.tryCatchUp();
    if (next === 'begin') await caller.query('BEGIN');
  }
  const isFinished = await call({
    connection: isAdapted ? adapterOn(caller, cutIfDue) : caller.connection,
  }).then(
    () => true,
    async (error) => {
      if (isCut && error.code === 'INVALID_CONNECTION') return false;
      await caller.rollback().catch(() => {});
      throw error;
    },
  );
  if (!isCut) await caller[end]();
  else if (next === 'begin') await caller.commit();
  return isFinished;
}

interface Extras {
  /** For a call with several writes, of which a commit may keep the first few. Repeating it must do the rest. */
  repeat?: () => Promise<unknown>;
  /** True if it has work to do outside the caller's transaction, which no rollback undoes. */
  worksApart?: boolean;
  /** True if no isolation level may make it ask for another try. */
  neverConflicts?: boolean;
}

/** Makes a call, which checks its own result. Says whether it lasted, so that the model should follow. */
export async function write(
  real: Real,
  how: Via,
  call: Call,
  { repeat, worksApart, neverConflicts }: Extras = {},
) {
  if (how === 'store') return call({}).then(() => true);
  // Above READ COMMITTED, PostgreSQL cannot change what the call's own bookkeeping has written since the snapshot.
  const mayConflict =
    real.store.context.db.engine.name === 'postgres' && how.isolation !== 'READ COMMITTED' && !neverConflicts;
  const attempt = () => inCallersTransaction(real, how, call);
  const run = () =>
    attempt().catch((error) =>
      mayConflict && error.code === 'RETRY_TRANSACTION' ? attempt() : Promise.reject(error),
    );
  if (how.end === 'commit') return (await run()) || (repeat !== undefined && repeat().then(() => true));
  await (worksApart || how.cutAfter ? run() : expectNoChange(real, run));
  return false;
}

export async function expectCode(call: Promise<unknown>, code: string) {
  // Whether the transaction's end or its snapshot may be the cause is for `write` to judge.
  await call.catch(
    (error) => ['INVALID_CONNECTION', 'RETRY_TRANSACTION'].includes(error.code) && Promise.reject(error),
  );
  await expect(call).rejects.toMatchObject({ code });
}
