import fc from 'fast-check';
import { expect } from 'vitest';
import { onceIn } from './arguments.js';
import { replayingNames } from './bookkeeping.js';
import { nextMoment } from './clock.js';
import { choice, command, pick, type Real } from './command.js';
import { acknowledge, fail, receiveFrom } from './consumer-commands.js';
import { filterName, FILTERS } from './filters.js';
import { expectNoChange } from './invariants.js';
import { ATTEMPTS, type Model } from './model.js';
import { expectCode, via, write } from './transactions.js';

// Both are often aimed at garbage, wherever the collector's single steps have left it.

const aim = fc.constantFrom('garbage', 'held', 'held', 'any');

function aimedAt(model: Model, args: { aim: string; target: number }): string | undefined {
  const ids = { garbage: model.garbage, held: model.held.slice(-8), any: [...model.messages.keys()] };
  return pick(ids[args.aim], args.target);
}

const timeOf = (id: string) => parseInt(id.replace('-', '').slice(0, 12), 16);

function isMeantFor(model: Model, name: string, id: string): boolean {
  const { topic, properties } = model.message(id);
  return model.subscriptions.get(name)?.topic === topic && model.wants(name, properties);
}

function giveAgain(model: Model, name: string, id: string) {
  const { orderingKey, dueAt, cancelledFor } = model.message(id);
  const head = orderingKey === undefined ? undefined : model.headOf(name, orderingKey);
  if (head && id < head.id) {
    head.keepsTurn = model.isUnderWay(head) || head.suspended || head.attempts >= ATTEMPTS;
    if (!head.keepsTurn) head.latest = undefined;
  }
  cancelledFor.delete(name);
  model.keep(id, name, { dueAt: Math.max(model.now, dueAt) });
}

async function replayTo(model: Model, real: Real, { by, filter, ...args }) {
  const [name, target] = [pick([...model.subscriptions.keys()], args.choice), aimedAt(model, args)];
  if (!name || !target) return;
  const time = new Date(timeOf(target));
  const range = { since: { since: time }, until: { until: time }, nothing: {} }[by];
  const which = range ? { ...range, filter: filter && FILTERS[filter].filter } : { id: target };
  const { stored, topic } = model.message(target);
  if (!range && !(stored && topic === model.subscriptions.get(name)?.topic)) {
    const refused = real.store.replay(name, { ...which, force: true });
    return expectCode(refused, stored ? 'INVALID_ARGUMENT' : 'MESSAGE_GONE');
  }

  const isInRange = (id: string) =>
    timeOf(id) >= Number(range.since ?? 0) &&
    timeOf(id) < Number(range.until ?? Infinity) &&
    (!filter || FILTERS[filter].passes(model.message(id).properties));
  const chosen = range ? model.stored.filter((id) => isInRange(id) && isMeantFor(model, name, id)) : [target];
  const own = model.referencesOf(name).filter(({ id }) => chosen.includes(id));
  const expired = own.filter((one) => model.hasExpired(one));
  const free = chosen.filter((id) => !own.some((one) => one.id === id && !expired.includes(one)));
  const given = free.filter((id) => {
    const { isCancelledForAll, cancelledFor } = model.message(id);
    return !range || !(isCancelledForAll || cancelledFor.has(name));
  });
  const figures = {
    ...model.amountOf(given),
    delayed: given.filter((id) => model.message(id).dueAt > model.now).length,
    skipped: { pending: chosen.length - free.length, cancelled: free.length - given.length },
  };
  if (args.previews)
    await expectNoChange(real, async () => {
      expect(await real.store.replay(name, which)).toMatchObject({ ...figures, replayed: 0 });
    });
  const result = await real.store.replay(name, { ...which, force: true });
  expect(result).toMatchObject({ ...figures, replayed: given.length });
  model.expire(expired);
  for (const id of given) giveAgain(model, name, id);
}

export const replay = command(
  'replay',
  {
    choice,
    aim,
    target: choice,
    by: fc.constantFrom('id', 'id', 'since', 'since', 'until', 'nothing'),
    filter: onceIn(4, filterName),
    previews: fc.boolean(),
  },
  replayTo,
);

/** Single steps would seldom replay a message while a later one with its key has the turn. */
export const replayBeforeHeads = command(
  'replayBeforeHeads',
  { choice, headsFail: fc.boolean() },
  async (model, real, args) => {
    const name = pick([...model.subscriptions.keys()], args.choice);
    if (!name) return;
    const receive = (max: number) =>
      nextMoment(model, real).then(() => receiveFrom(model, real, name, { max }));
    await acknowledge(model, real, await receive(30), 'store');
    for (const head of await receive(4)) {
      await nextMoment(model, real);
      if (args.headsFail) await fail(model, real, head, {});
    }
    await nextMoment(model, real);
    await replayTo(model, real, { ...args, by: 'nothing', filter: undefined, aim: 'any', target: 0 });
    await receive(30);
  },
);

function outcomeFor(model: Model, name: string, id: string): string | undefined {
  const { holders, cancelledFor, publishedAt, stored } = model.message(id);
  const reference = holders.get(name);
  if (!stored) return undefined;
  if (reference) return model.isUnderWay(reference) ? 'handling' : 'cancelled';
  if (cancelledFor.has(name)) return 'cancelled-earlier';
  const wasThere = model.subscriptions.get(name).since <= publishedAt;
  return wasThere && isMeantFor(model, name, id) ? 'finished' : undefined;
}

export const cancel = command(
  'cancel',
  { aim, target: choice, from: onceIn(2, choice), via },
  async (model, real, args) => {
    const id = aimedAt(model, args);
    if (!id) return;
    // It would go on beside the call, and make PostgreSQL ask for any number of tries.
    if ((await replayingNames(real)).length > 0) await real.store.context.bookkeeping.tryCatchUp();
    const all = [...model.subscriptions.keys()];
    const subscription = args.from === undefined ? undefined : pick(all, args.from);
    const message = model.message(id);
    const subscriptions = (subscription ? [subscription] : all)
      .map((name) => ({ name, outcome: outcomeFor(model, name, id) }))
      .filter(({ outcome }) => outcome);
    const cancelled = subscriptions.filter(({ outcome }) => outcome === 'cancelled').length;
    const lasted = await write(
      real,
      args.via,
      async (options) => {
        const result = await real.store.cancel(id, { subscription, ...options });
        expect(result).toEqual({ id, stored: message.stored, cancelled, subscriptions });
      },
      { repeat: () => real.store.cancel(id, { subscription }) },
    );
    if (!lasted) return;
    message.isCancelledForAll ||= !subscription;
    for (const { name, outcome } of subscriptions) {
      const reference = message.holders.get(name);
      if (reference) message.cancelledFor.add(name);
      if (outcome === 'handling') reference.endsAt = Math.min(reference.endsAt, model.now);
      else if (reference) model.release([reference]);
    }
  },
);
