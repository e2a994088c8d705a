// Random operations run on a real store and on a model, which are compared after each one.
// To add an operation, write a `command` and give it a weight below.
// SPOOLGC_TEST_SEED repeats a run, and SPOOLGC_TEST_RUNS makes it longer.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { engines, freshStore } from '../support/engines.js';
import { leftoverRows } from '../support/leftovers.js';
import * as collector from './collector-commands.js';
import type { Command, Real } from './command.js';
import { expectHeldUnaltered, expectInvariants } from './invariants.js';
import { Model } from './model.js';
import * as writer from './writer-commands.js';

const seed = Number(process.env.SPOOLGC_TEST_SEED ?? Date.now() % 2 ** 31);
const numRuns = Number(process.env.SPOOLGC_TEST_RUNS ?? 5);

const WEIGHTS: [fc.Arbitrary<Command>, number][] = [
  [writer.publish, 3],
  [writer.publishMany, 4],
  [writer.receive, 3],
  [writer.ack, 3],
  [writer.doubleAck, 1],
  [writer.consume, 4],
  [writer.hold, 6],
  [writer.release, 4],
  [writer.subscribe, 2],
  [writer.unsubscribe, 1],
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
const commands = fc.commands([anyCommand], { maxCommands: 160, size: 'max' });

/** One topic whose messages are counted, and one whose messages have a single holder. */
async function subscribeSome(model: Model, { store }: Real) {
  for (const [name, topic] of Object.entries({ billing: 'orders', shipping: 'orders', mailer: 'mail' })) {
    await store.subscribe(name, { topic });
    model.subscriptions.set(name, topic);
  }
}

async function drain(model: Model, real: Real) {
  for (const name of [...model.subscriptions.keys()]) {
    await real.store.unsubscribe(name, { force: true });
    model.unsubscribe(name);
  }
  for (const [id, { holders }] of model.messages) {
    for (const name of holders) await real.store.release(id, name);
    holders.clear();
  }
  await collector.purgeEverything(model, real);
}

test.each(engines)(
  `$name: the store keeps what the model keeps, and drains to nothing (seed ${seed})`,
  { timeout: 60_000 + numRuns * 10_000 },
  async (engine) => {
    const property = fc.asyncProperty(commands, async (sequence) => {
      const [model, real] = [new Model(), await freshStore(engine)];
      try {
        await subscribeSome(model, real);
        await fc.asyncModelRun(() => ({ model, real }), sequence);
        await expectHeldUnaltered(model, real);
        await drain(model, real);
        await expectInvariants(model, real);
        expect(await leftoverRows(real.db)).toEqual({});
      } finally {
        await real.db.dispose();
      }
    });
    // The limit ends a long shrinking in time for its counterexample to be printed.
    await fc.assert(property, {
      seed,
      numRuns,
      unbiased: true,
      interruptAfterTimeLimit: 30_000 + numRuns * 5_000,
      markInterruptAsFailure: true,
    });
  },
);
