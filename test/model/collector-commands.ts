import fc from 'fast-check';
import { expect } from 'vitest';
import { releaseAcknowledged } from '../../src/collector/acknowledged.js';
import { catchUpFor } from '../../src/collector/catch-up.js';
import { foldUsage } from '../../src/collector/fold-usage.js';
import { fold } from '../../src/collector/fold.js';
import { releaseRemovedHolders } from '../../src/collector/removed-holders.js';
import { collectAll, swapLogs } from '../../src/collector/passes.js';
import { promote } from '../../src/collector/promote.js';
import { purgeNominated } from '../../src/collector/purge.js';
import { nominatedIds, runOn } from '../support/collecting.js';
import { presentIds } from './bookkeeping.js';
import { command, type Real } from './command.js';
import { expectHeldUnaltered, expectNoChange, readReferences } from './invariants.js';
import type { Model } from './model.js';

const log = fc.constantFrom(1 as const, 2 as const);
const limits = fc.constantFrom({}, { rows: 1 }, { rows: 3, bytes: 50 }, { bytes: 10 });
/** A step that stops after some batches leaves what a killed collector would. */
const stopsAfter = fc.constantFrom(undefined, undefined, 1, 2);

function stepRun({ store }: Real, args: { limits: object; stopsAfter: number | undefined }) {
  const stop = new AbortController();
  let batches = 0;
  const afterBatch = () => ++batches === args.stopsAfter && stop.abort();
  return runOn(store, { ...args.limits, signal: stop.signal, afterBatch });
}

export const foldLog = command('fold', { log, limits, stopsAfter }, (_, real, args) =>
  fold(stepRun(real, args), args.log),
);

export const routeArrivals = command('routeArrivals', {}, (_, real) =>
  real.store.context.bookkeeping.catchUp(),
);

export const releaseMarked = command('releaseMarked', { limits, stopsAfter }, (_, real, args) =>
  releaseAcknowledged(stepRun(real, args)),
);

export const swap = command('swap', { log }, (_, real, args) => swapLogs(runOn(real.store), args.log));

export const promoteTotals = command(
  'promote',
  { justFolded: fc.option(log, { nil: undefined, freq: 3 }), limits, stopsAfter },
  (_, real, args) => promote(stepRun(real, args), args.justFolded),
);

export const rollupJob = command('rollupJob', {}, (_, real) => real.store.runJob('rollup'));

export const usageFold = command('foldUsage', { limits, stopsAfter }, (_, real, args) =>
  foldUsage(stepRun(real, args)),
);

export const releaseRemoved = command('releaseRemoved', { limits, stopsAfter }, (_, real, args) =>
  releaseRemovedHolders(stepRun(real, args)),
);

export const purgeStep = command('purgeNominated', { limits }, async (model, real, args) => {
  const nominated = await nominatedIds(real.db);
  const purged = await purgeNominated(runOn(real.store, args.limits));
  // The model does not know how far the other steps have taken its garbage.
  const left = await presentIds(real);
  const gone = model.garbage.filter((id) => !left.includes(id));
  expect(nominated).toEqual(expect.arrayContaining(gone));
  expect(purged).toEqual(model.roomOf(gone, model.stored));
  expect(await nominatedIds(real.db)).toEqual([]);
  await noteDeleted(model, real, gone);
});

async function noteDeleted(model: Model, real: Real, ids: string[]) {
  for (const id of ids) model.message(id).stored = false;
  await expectHeldUnaltered(model, real);
}

export const dryRun = command('dryRun', {}, (model, real) =>
  expectNoChange(real, async () => {
    expect(await real.store.purge({ dryRun: true })).toMatchObject(model.collectable);
  }),
);

export async function purgeEverything(model: Model, real: Real) {
  const planned = await real.store.purge({ dryRun: true });
  expect(planned).toMatchObject({ ...model.collectable, complete: true });
  expect(await real.store.purge()).toEqual({ ...planned, dryRun: false });
  model.expire();
  await noteDeleted(model, real, model.garbage);
}

/** What a call wrote in place and did not publish is garbage of a size that the model cannot know. */
export async function purgeAbandoned(model: Model, real: Real) {
  const referenced = (await readReferences(real)).map(({ id }) => id);
  if ([...referenced, ...(await presentIds(real))].every((id) => model.messages.has(id))) return;
  expect(await real.store.purge()).toMatchObject({ complete: true });
  model.expire();
  await noteDeleted(model, real, model.garbage);
}

export const purge = command('purge', {}, purgeEverything);

export const purgeInBatches = command('purgeInBatches', { limits }, async (model, real, args) => {
  await catchUpFor(runOn(real.store), real.store.context.bookkeeping);
  expect(await collectAll(runOn(real.store, args.limits))).toEqual(model.collectable);
  model.expire();
  await noteDeleted(model, real, model.garbage);
});
