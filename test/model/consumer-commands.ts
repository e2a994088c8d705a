import fc from 'fast-check';
import { expect } from 'vitest';
import { hours, onceIn, topic } from './arguments.js';
import { arrivedIds } from './bookkeeping.js';
import { choice, command, pick, type Real } from './command.js';
import { nextMoment } from './clock.js';
import { expectUnaltered, readReferences } from './invariants.js';
import { ATTEMPTS, HOUR, type Model, type ModelDelivery, type ModelReference } from './model.js';
import { expectCode, via, write, type Via } from './transactions.js';

const max = fc.integer({ min: 1, max: 8 });

function suspend(reference: ModelReference) {
  reference.suspended = true;
  reference.latest = undefined;
}

const isWornOut = ({ attempts }: ModelReference) => attempts >= ATTEMPTS;
const isDeliverable = (model: Model, one: ModelReference) => !model.hasExpired(one) && !isWornOut(one);

/** What a receive does with the deliveries that it meets and cannot hand out. */
function clear(model: Model, references: ModelReference[]) {
  model.expire(references.filter((one) => model.hasExpired(one)));
  references.filter((one) => model.exists(one)).forEach(suspend);
}

/** Follows the store in clearing those that it was free to clear or leave, and says whether there were any. */
async function followClearing(model: Model, real: Real, name: string, candidates: ModelReference[]) {
  const undeliverable = candidates.filter((one) => !isDeliverable(model, one));
  if (undeliverable.length === 0) return false;
  const [actual, arrived] = [await readReferences(real), await arrivedIds(real)];
  const isUntouched = ({ id }: ModelReference) =>
    arrived.includes(id) || actual.some((row) => row.holder === name && row.id === id && !row.suspended);
  const cleared = undeliverable.filter((one) => !isUntouched(one));
  clear(model, cleared);
  return cleared.length > 0;
}

export async function receiveFrom(
  model: Model,
  real: Real,
  name: string,
  { max, via = 'store' as Via, lease = HOUR },
) {
  const isBlocked = () =>
    model.due(name).length > 0 && !model.due(name).some((one) => isDeliverable(model, one));
  if (via === 'store') while (isBlocked()) clear(model, model.due(name));
  else if (isBlocked()) return [];

  // With a ticket, turns are granted and expired deliveries are cleared first, outside the caller's transaction.
  const isTicketed =
    via !== 'store' && (via.adapted !== false || real.store.context.db.engine.name !== 'sqlite');
  const worksApart =
    isTicketed &&
    (model.due(name).some((one) => model.hasExpired(one)) || (await real.db.count('order_wakes')) > 0);
  const followTending = async () => {
    while (isTicketed && (await followClearing(model, real, name, model.due(name))));
  };
  let due: ModelReference[] = [];
  let taken: ModelDelivery[] = [];
  const lasted = await write(
    real,
    via,
    async (options) => {
      const deliveries = await real.store.receive(name, { max, lease, ...options });
      await followTending();
      due = model.due(name);
      const expected = due.filter((one) => isDeliverable(model, one)).slice(0, max);
      expect(deliveries.map(({ id, attempt }) => [id, attempt])).toEqual(
        expected.map(({ id, attempts }) => [id, attempts + 1]),
      );
      for (const delivery of deliveries) await expectUnaltered(model, delivery.id, delivery);
      taken = deliveries.map((delivery, index) => ({ delivery, reference: expected[index] }));
    },
    { worksApart },
  );
  if (!lasted) return followTending().then(() => []);

  // It must clear those that it passed, and may have looked further.
  const passed = taken.length < max ? due : due.slice(0, due.indexOf(taken[max - 1].reference));
  const mustClear = (one: ModelReference) =>
    passed.includes(one) && !isDeliverable(model, one) && !(isTicketed && model.hasExpired(one));
  const others = due.filter((one) => !mustClear(one));
  clear(model, due.filter(mustClear));
  await followClearing(model, real, name, others);
  for (const one of taken) {
    one.reference.latest = one;
    one.reference.attempts += 1;
    one.reference.dueAt = model.now + lease;
  }
  model.deliveries.push(...taken);
  return taken;
}

export async function acknowledge(model: Model, real: Real, taken: ModelDelivery[], how: Via) {
  // The references of a removed subscription last until the collector gets to them.
  const open = taken.filter(({ orphaned }) => !orphaned);
  const deliveries = taken.map(({ delivery }) => delivery);
  const repeat = taken.length > 1 ? () => real.store.ack(deliveries) : undefined;
  const lasted = await write(
    real,
    how,
    async (options) => {
      const { acknowledged } = await real.store.ack(deliveries, options);
      expect(acknowledged).toBeGreaterThanOrEqual(open.length);
      expect(acknowledged).toBeLessThanOrEqual(taken.length);
    },
    { repeat },
  );
  if (lasted) model.release(open.map(({ reference }) => reference));
}

export async function fail(
  model: Model,
  real: Real,
  taken: ModelDelivery,
  { via = 'store' as Via, delay = undefined },
) {
  const lasted = await write(real, via, async (options) => {
    await real.store.nack(taken.delivery, { delay, ...options });
    taken.nacked = true;
  });
  if (!lasted || !model.canSettle(taken)) return;
  taken.reference.latest = undefined;
  taken.reference.dueAt = model.now + (delay ?? 0);
  if (isWornOut(taken.reference)) suspend(taken.reference);
}

export const receive = command(
  'receive',
  { choice, max, lease: hours(1, 1, 3), via },
  async (model, real, args) => {
    const name = pick([...model.subscriptions.keys()], args.choice);
    if (name) await receiveFrom(model, real, name, args);
  },
);

export const ack = command(
  'ack',
  { choice, max: fc.oneof(fc.constant(1), max), via },
  (model, real, args) => {
    const unsettled = model.deliveries.filter((one) => (one.orphaned ? !one.nacked : model.canSettle(one)));
    const start = args.choice % unsettled.length;
    return acknowledge(model, real, unsettled.slice(start, start + args.max), args.via);
  },
);

/** Of a delivery that was settled, dropped, expired or given to another. */
export const lateAck = command('lateAck', { choice, via }, async (model, real, args) => {
  const late = pick(
    model.deliveries.filter((one) => !one.orphaned && !model.canSettle(one)),
    args.choice,
  );
  if (!late) return;
  await write(real, args.via, async (options) => {
    const acknowledging = (async () => real.store.ack(late.delivery, options))();
    // A caller's writes must not commit if another consumer may have handled the message.
    const { acknowledged, mayBeAcknowledged } = late.delivery.lease;
    const isDoubtful = late.nacked && !acknowledged && (options.connection || !mayBeAcknowledged);
    const isPending = model.message(late.reference.id).holders.has(late.reference.holder);
    if (isPending || isDoubtful) await expectCode(acknowledging, 'LEASE_LOST');
    else expect(await acknowledging).toEqual({ acknowledged: 0 });
  });
});

export const nack = command(
  'nack',
  { choice, aimsAtOpen: fc.constantFrom(true, true, false), delay: onceIn(2, hours(1, 2)), via },
  async (model, real, args) => {
    const candidates = model.deliveries.filter((one) =>
      args.aimsAtOpen ? model.canSettle(one) : !one.orphaned,
    );
    const taken = pick(candidates, args.choice);
    if (taken) await fail(model, real, taken, args);
  },
);

/** Every subscription of a topic receives and acknowledges. Single acks alone would seldom make garbage. */
export const consume = command(
  'consume',
  { topic, max, singly: onceIn(2, via) },
  async (model, real, args) => {
    for (const name of model.subscribersOf(args.topic)) {
      const taken = await receiveFrom(model, real, name, args);
      if (!args.singly) await acknowledge(model, real, taken, 'store');
      else for (const one of taken) await acknowledge(model, real, [one], args.singly);
    }
  },
);

/** A handler that always throws. Single nacks alone would seldom suspend anything. */
export const keepFailing = command('keepFailing', { choice, max }, async (model, real, args) => {
  const name = pick([...model.subscriptions.keys()], args.choice);
  for (let attempt = 0; name && attempt < ATTEMPTS; attempt++) {
    for (const taken of await receiveFrom(model, real, name, args)) {
      await nextMoment(model, real);
      await fail(model, real, taken, {});
    }
  }
});

export const dealWithSuspended = command(
  'dealWithSuspended',
  {
    action: fc.constantFrom('resume', 'resume', 'discard'),
    choice,
    byId: fc.boolean(),
    bySubscription: fc.boolean(),
    via,
  },
  async (model, real, { action, ...args }) => {
    const suspended = model.references.filter(({ suspended }) => suspended);
    const listed = await real.store.suspended({ limit: 10_000 });
    expect(listed.map(({ subscription, id }) => `${subscription} ${id}`).sort()).toEqual(
      suspended.map(({ holder, id }) => `${holder} ${id}`).sort(),
    );
    const target = pick(suspended, args.choice);
    const id = args.byId ? target?.id : undefined;
    const subscription = args.bySubscription ? target?.holder : undefined;
    const chosen = suspended.filter(
      (one) => one.id === (id ?? one.id) && one.holder === (subscription ?? one.holder),
    );
    const lasted = await write(
      real,
      args.via,
      async (options) => {
        expect(await real.store[action]({ id, subscription, all: !id, ...options })).toEqual({
          [action === 'resume' ? 'resumed' : 'discarded']: chosen.length,
        });
      },
      { repeat: () => real.store[action]({ id, subscription, all: !id }) },
    );
    if (!lasted) return;
    if (action === 'discard') model.release(chosen);
    else for (const one of chosen) Object.assign(one, { suspended: false, attempts: 0, dueAt: model.now });
  },
);
