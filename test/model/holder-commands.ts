import fc from 'fast-check';
import { expect } from 'vitest';
import { hours, onceIn, threshold, topic } from './arguments.js';
import { choice, command, pick } from './command.js';
import { filterName, FILTERS } from './filters.js';
import { expectNoChange, expectUnaltered } from './invariants.js';
import { ATTEMPTS, retentionOf } from './model.js';
import { expectCode, via, write } from './transactions.js';

const subscription = fc.constantFrom('billing', 'shipping', 'mailer', 'search', 'archive');
const holdName = fc.constantFrom('audit', 'legal');

/** No backoff, since its jitter would leave the order of retries to chance. */
export const RETRY = { attempts: ATTEMPTS, delay: 0 };

export const hold = command(
  'hold',
  {
    name: holdName,
    choice,
    aim: fc.constantFrom('garbage', 'garbage', 'any', 'newest', 'newest', 'own'),
    duration: onceIn(2, hours(1, 3)),
    via,
  },
  async (model, real, { name, duration, ...args }) => {
    const ids = {
      garbage: model.garbage,
      any: [...model.messages.keys()],
      newest: model.stored.slice(-2),
      own: model.heldBy(name),
    }[args.aim];
    const id = pick(ids, args.choice);
    if (!id) return;
    const { stored, holders } = model.message(id);
    const existing = holders.get(name);
    const lasted = await write(real, args.via, async (options) => {
      const holding = (async () => real.store.hold(id, name, { for: duration, ...options }))();
      if (stored) expect(await holding).toBe(!existing);
      else await expectCode(holding, 'MESSAGE_GONE');
    });
    if (!lasted || !stored) return;
    const endsAt = model.now + (duration ?? Infinity);
    if (existing) existing.endsAt = endsAt;
    else model.keep(id, name, { endsAt });
  },
);

export const get = command('get', { choice }, async (model, real, args) => {
  // Mostly the newest, which may not be routed yet.
  const id = pick(model.held.slice(-4), args.choice);
  if (id) await expectUnaltered(model, id, await real.store.get(id));
});

export const release = command(
  'release',
  { name: holdName, choice, aimsAtHeld: fc.constantFrom(true, true, false), via },
  async (model, real, { name, ...args }) => {
    const id = pick(args.aimsAtHeld ? model.heldBy(name) : [...model.messages.keys()], args.choice);
    if (!id) return;
    const { holders } = model.message(id);
    const lasted = await write(real, args.via, async (options) => {
      expect(await real.store.release(id, name, options)).toBe(holders.has(name));
    });
    if (lasted) holders.delete(name);
  },
);

export const subscribe = command(
  'subscribe',
  {
    name: subscription,
    topic,
    filter: onceIn(2, filterName),
    highThreshold: onceIn(5, threshold),
    from: fc.constantFrom('now', 'retained', 'retained'),
    via,
  },
  async (model, real, { name, topic, filter, highThreshold, from, via }) => {
    const before = model.subscriptions.get(name);
    if (!before && !model.topics[topic].retention) from = 'now';
    const retained = !before && from === 'retained' ? model.referencesOf(retentionOf(topic)) : [];
    const replayed = retained
      .filter(({ id }) => !model.message(id).isCancelledForAll)
      .filter(({ id }) => !filter || FILTERS[filter].passes(model.message(id).properties));
    const settings = { topic, filter: filter && FILTERS[filter].filter, highThreshold, from, retry: RETRY };
    const lasted = await write(real, via, async (options) => {
      const result = await real.store.subscribe(name, { ...settings, update: true, ...options });
      expect(result.replayed).toBe(replayed.length);
    });
    if (!lasted) return;
    model.subscriptions.set(name, { topic, filter, highThreshold, since: before?.since ?? model.now });
    for (const { id } of replayed) model.keep(id, name, { dueAt: model.message(id).dueAt });
  },
);

export const unsubscribe = command(
  'unsubscribe',
  { name: subscription, via },
  async (model, real, { name, via }) => {
    if (!model.subscriptions.has(name))
      return expectCode(real.store.unsubscribe(name), 'UNKNOWN_SUBSCRIPTION');
    const lasted = await write(real, via, async (options) => {
      const { dropped } = await real.store.unsubscribe(name, { force: true }, options);
      expect(dropped).toBe(model.heldBy(name).length);
    });
    if (lasted) model.unsubscribe(name);
  },
);

export const drop = command(
  'drop',
  { choice, olderThan: fc.option(hours(1, 2, 4), { nil: undefined, freq: 3 }), previews: fc.boolean(), via },
  async (model, real, { olderThan, ...args }) => {
    const holder = pick(model.holderNames, args.choice);
    if (!holder) return;
    const going = model.referencesOf(holder).filter(({ since }) => since <= model.now - (olderThan ?? 0));
    const figures = {
      holder,
      ...model.amountOf(going.map(({ id }) => id)),
      freed: model.freedBy(going),
    };
    const which = { olderThan, all: !olderThan };
    // The preview does the bookkeeping.
    if (args.previews)
      await expectNoChange(real, async () => {
        expect(await real.store.drop(holder, which)).toEqual({ ...figures, dropped: false });
      });
    const lasted = await write(
      real,
      args.via,
      async (options) => {
        const result = await real.store.drop(holder, { ...which, force: true, ...options });
        expect(result).toEqual({ ...figures, dropped: true });
      },
      { repeat: () => real.store.drop(holder, { ...which, force: true }) },
    );
    if (!lasted) return;
    for (const one of going) {
      const hasTurn = model.message(one.id).orderingKey && model.isUnderWay(one);
      if (hasTurn) one.endsAt = model.now;
      else model.release([one]);
    }
  },
);
