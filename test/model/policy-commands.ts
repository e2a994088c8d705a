import fc from 'fast-check';
import { expect } from 'vitest';
import { hours, threshold, topic } from './arguments.js';
import { letPass } from './clock.js';
import { command, type Real } from './command.js';
import { retentionOf, type Model, type ModelReference } from './model.js';
import { via, write } from './transactions.js';

const bytes = fc.integer({ min: 1, max: 300 });
const age = hours(1, 3, 6);
const orOff = <T>(policy: fc.Arbitrary<T>, freq = 2) => fc.option(policy, { freq });
const someOf = (policies) => fc.record(policies, { requiredKeys: [] });

export const passTime = command('passTime', { ms: hours(1, 1, 1, 1, 2, 2, 23) }, (model, real, { ms }) =>
  letPass(model, real, ms),
);

const topicChanges = someOf({
  ttl: orOff(hours(1, 3)),
  retention: orOff(fc.oneof(fc.record({ age }), fc.record({ bytes }), fc.record({ age, bytes })), 4),
  idempotencyWindow: orOff(hours(1, 2)),
  allowNoSubscribers: fc.boolean(),
});

export const changeTopic = command(
  'topic',
  { topic, changes: topicChanges, via },
  async (model, real, args) => {
    const change = (options = {}) => real.store.topic(args.topic, args.changes, options);
    if (!(await write(real, args.via, change, { repeat: change }))) return;
    const { retention } = Object.assign(model.topics[args.topic], args.changes);
    if (!retention) model.release(model.referencesOf(retentionOf(args.topic)));
  },
);

export const configure = command(
  'configure',
  { changes: someOf({ sizeMark: orOff(bytes, 4), highThreshold: orOff(threshold) }), via },
  async (model, real, { changes, via }) => {
    if (await write(real, via, (options) => real.store.configure(changes, options)))
      Object.assign(model.settings, changes);
  },
);

const figuresOf = async ({ store }: Real, job: string) => (await store.runJob(job)).figures;

/** Releases from the start of `references` until `surplus` bytes have gone. Says how many. */
function shed(model: Model, references: ModelReference[], surplus: number) {
  const bytesBefore = (index: number) => model.amountOf(references.slice(0, index).map(({ id }) => id)).bytes;
  const going = references.filter((_, index) => bytesBefore(index) < surplus);
  model.release(going);
  return going.length;
}

export const retentionJob = command('retentionJob', {}, async (model, real) => {
  let released = 0;
  for (const [topic, { retention }] of Object.entries(model.topics)) {
    const { age = Infinity, bytes = Infinity } = retention ?? {};
    const name = retentionOf(topic);
    const old = model.referencesOf(name).filter(({ since }) => since <= model.now - age);
    model.release(old);
    released +=
      old.length + shed(model, model.referencesOf(name), model.amountOf(model.heldBy(name)).bytes - bytes);
  }
  expect(await figuresOf(real, 'retention')).toEqual({ released });
});

export const sizeMarkJob = command('sizeMarkJob', {}, async (model, real) => {
  const shedOnce = () =>
    shed(
      model,
      model.references.filter((one) => one.holder.startsWith(retentionOf('')) && model.isKeptByNoOther(one)),
      model.roomOf(model.held).bytes - (model.settings.sizeMark ?? Infinity),
    );
  // A message with a shared part may free less than its size.
  let released = 0;
  for (let more = shedOnce(); more > 0; more = shedOnce()) released += more;
  expect(await figuresOf(real, 'size-mark')).toEqual({ released });
});

export const expireJob = command('expireJob', {}, async (model, real) => {
  // It also counts what removed subscriptions still had. The report's figures are compared exactly.
  expect((await figuresOf(real, 'expire')).expired).toBeGreaterThanOrEqual(model.expire());
});

export const tidyJob = command('tidyJob', {}, async (model, real) => {
  const lapsed = [...model.idempotencyKeys].filter(([, { endsAt }]) => endsAt <= model.now);
  expect(await figuresOf(real, 'tidy')).toEqual({
    replayed: 0,
    forgottenKeys: lapsed.length,
    expiredStories: 0,
  });
  for (const [key] of lapsed) model.idempotencyKeys.delete(key);
  expect(await real.db.count('idempotency_keys')).toBe(model.idempotencyKeys.size);
});
