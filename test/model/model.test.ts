// Random operations run on a real store and on a model, which are compared after each one.
// To add an operation, write a `command` and give it a weight below.
// SPOOLGC_TEST_SEED gives another run, and SPOOLGC_TEST_RUNS makes it longer.
import { mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import { scratchFolder } from '../support/scratch.js';
import { seed } from '../support/seed.js';
import * as archive from './archive-commands.js';
import { withoutBackground } from './bookkeeping.js';
import * as collector from './collector-commands.js';
import type { Command, Real } from './command.js';
import * as consumer from './consumer-commands.js';
import * as holder from './holder-commands.js';
import { expectHeldUnaltered, expectInvariants, expectRows } from './invariants.js';
import { HOUR, Model, retentionOf } from './model.js';
import * as operator from './operator-commands.js';
import * as policy from './policy-commands.js';
import * as publisher from './publisher-commands.js';

const numRuns = Number(process.env.SPOOLGC_TEST_RUNS ?? 3);
/** A server that the suite did not start may be far away, or emulated. */
const isSlow = ['MYSQL', 'POSTGRES', 'POSTGRES_BIN'].some((name) => process.env[`SPOOLGC_TEST_${name}`]);
const TIME_LIMIT = 120_000 + numRuns * (isSlow ? 200_000 : 15_000);

const WEIGHTS: [fc.Arbitrary<Command>, number][] = [
  [publisher.publish, 4],
  [publisher.publishMany, 9],
  [publisher.forward, 8],
  [consumer.receive, 8],
  [consumer.ack, 3],
  [consumer.lateAck, 2],
  [consumer.nack, 3],
  [consumer.consume, 7],
  [consumer.keepFailing, 2],
  [consumer.dealWithSuspended, 3],
  [holder.hold, 6],
  [holder.get, 2],
  [holder.release, 4],
  [holder.subscribe, 4],
  [holder.unsubscribe, 2],
  [holder.drop, 3],
  [operator.replay, 6],
  [operator.replayBeforeHeads, 2],
  [operator.cancel, 4],
  [archive.create, 2],
  [archive.job, 3],
  [archive.remove, 1],
  [policy.passTime, 7],
  [policy.changeTopic, 3],
  [policy.configure, 2],
  [policy.retentionJob, 3],
  [policy.sizeMarkJob, 3],
  [policy.expireJob, 1],
  [policy.tidyJob, 1],
  [collector.routeArrivals, 2],
  [collector.releaseMarked, 1],
  [collector.rollupJob, 1],
  [collector.foldLog, 6],
  [collector.swap, 3],
  [collector.promoteTotals, 3],
  [collector.purgeStep, 3],
  [collector.usageFold, 1],
  [collector.releaseRemoved, 1],
  [collector.dryRun, 1],
  [collector.purge, 1],
  [collector.purgeInBatches, 1],
];

const anyCommand = fc.noBias(fc.oneof(...WEIGHTS.map(([arbitrary, weight]) => ({ arbitrary, weight }))));
const commands = fc.commands([anyCommand], { maxCommands: 220, size: 'max' });

/** One topic whose messages are counted and retained, and one whose messages have a single holder. */
async function subscribeSome(model: Model, { store }: Real) {
  await store.topic('orders', (model.topics.orders = { retention: { age: 3 * HOUR, bytes: 300 } }));
  await store.configure((model.settings = { sizeMark: 300 }));
  for (const [name, topic] of Object.entries({ billing: 'orders', shipping: 'orders', mailer: 'mail' })) {
    await store.subscribe(name, { topic, retry: holder.RETRY });
    model.subscriptions.set(name, { topic, since: model.now });
  }
}

async function drain(model: Model, real: Real) {
  await archive.archiveEverything(model, real);
  for (const name of [...model.subscriptions.keys()]) {
    await real.store.unsubscribe(name, { force: true });
    model.unsubscribe(name);
  }
  for (const topic of Object.keys(model.topics)) {
    await real.store.topic(topic, (model.topics[topic] = { retention: null }));
    model.release(model.referencesOf(retentionOf(topic)));
  }
  for (const { id, holder: name } of model.references) await real.store.release(id, name);
  model.release(model.references);
  await collector.purgeEverything(model, real);
}

test.each(engines)(
  `$name: the store keeps what the model keeps, and drains to nothing (seed ${seed})`,
  { timeout: 2 * TIME_LIMIT },
  async (engine) => {
    const property = fc.asyncProperty(commands, async (sequence) => {
      const { store, db } = await freshStore(engine);
      const folder = mkdtempSync(join(scratchFolder(), 'spoolgc-model-'));
      const real = { db, folder, store: withoutBackground(store), other: withoutBackground(await db.open()) };
      const model = new Model();
      try {
        await subscribeSome(model, real);
        await fc.asyncModelRun(() => ({ model, real }), sequence);
        await expectHeldUnaltered(model, real);
        await drain(model, real);
        await expectRows(model, real);
        await expectInvariants(model, real);
        expect(await leftoverRows(real.db)).toEqual({});
        expect(await real.db.count('order_wakes')).toBe(0);
        await archive.expectFolder(model, real);
      } finally {
        await real.db.dispose();
        rmSync(folder, { recursive: true });
      }
    });
    // The limit ends a long shrinking in time for its counterexample to be printed.
    await fc.assert(property, {
      seed,
      numRuns,
      unbiased: true,
      interruptAfterTimeLimit: TIME_LIMIT,
      markInterruptAsFailure: true,
    });
  },
);
