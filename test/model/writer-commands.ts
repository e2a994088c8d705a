import fc from 'fast-check';
import { expect } from 'vitest';
import type { WriteOptions } from '../../src/index.js';
import { choice, command, pick, type Real } from './command.js';
import { expectNoChange, expectUnaltered } from './invariants.js';
import type { Model, ModelDelivery } from './model.js';

const topic = fc.constantFrom('orders', 'mail');
const subscription = fc.constantFrom('billing', 'shipping', 'search', 'mailer');
const holdName = fc.constantFrom('audit', 'legal');
const content = fc.record({ size: fc.nat(40), attachmentSize: fc.option(fc.nat(40), { freq: 2 }) });

/** Whose transaction a call runs in, and how a caller's ends. */
const via = fc.constantFrom('store', 'store', 'store', 'commit', 'rollback');

/** Makes a call, which checks its own result. Says whether it lasted, so that the model should follow. */
async function write(real: Real, how: string, call: (options: WriteOptions) => Promise<unknown>) {
  const inCallersTransaction = async (end: 'commit' | 'rollback') => {
    const caller = await real.db.begin();
    await call({ connection: caller.connection });
    await caller[end]();
  };
  if (how === 'store') await call({});
  else if (how === 'commit') await inCallersTransaction('commit');
  else await expectNoChange(real, () => inCallersTransaction('rollback'));
  return how !== 'rollback';
}

function expectCode(call: Promise<unknown>, code: string) {
  return expect(call).rejects.toMatchObject({ code });
}

function draft(serial: number, { size, attachmentSize }: { size: number; attachmentSize: number | null }) {
  const body = Buffer.alloc(size, `${serial} body `);
  if (attachmentSize === null) return { body, parts: [] };
  return { body, parts: [{ name: 'attachment', data: Buffer.alloc(attachmentSize, `${serial} part `) }] };
}

async function publishDrafts(
  model: Model,
  real: Real,
  { topic, via, drafts }: { topic: string; via: string; drafts: ReturnType<typeof draft>[] },
  call: (options: WriteOptions) => Promise<{ id: string; subscriptions: string[] }[]>,
) {
  const subscribers = model.subscribersOf(topic).sort();
  if (subscribers.length === 0) return expectCode(call({}), 'NO_SUBSCRIBERS');
  let ids: string[] = [];
  const lasted = await write(real, via, async (options) => {
    const results = await call(options);
    expect(results.map(({ subscriptions }) => subscriptions.sort())).toEqual(drafts.map(() => subscribers));
    ids = results.map(({ id }) => id);
  });
  if (lasted) drafts.forEach(({ body, parts }, i) => model.publish(ids[i], topic, body, parts[0]?.data));
}

export const publish = command('publish', { topic, content, via }, (model, real, args) => {
  const message = draft(model.messages.size, args.content);
  return publishDrafts(model, real, { ...args, drafts: [message] }, async (options) => [
    await real.store.publish(args.topic, message, options),
  ]);
});

export const publishMany = command(
  'publishMany',
  { topic, contents: fc.array(content, { minLength: 1, maxLength: 5 }), via },
  (model, real, args) => {
    const drafts = args.contents.map((one, index) => draft(model.messages.size + index, one));
    return publishDrafts(model, real, { ...args, drafts }, (options) =>
      real.store.publishMany(args.topic, drafts, options),
    );
  },
);

async function receiveFrom(model: Model, real: Real, name: string, max: number, how: string) {
  const due = model.heldBy(name).filter((id) => !model.message(id).receivedBy.has(name));
  let taken: ModelDelivery[] = [];
  const lasted = await write(real, how, async (options) => {
    const deliveries = await real.store.receive(name, { max, lease: '1h', ...options });
    expect(new Set(deliveries.map(({ id }) => id)).size).toBe(Math.min(max, due.length));
    for (const delivery of deliveries) {
      expect(due).toContain(delivery.id);
      await expectUnaltered(model, delivery.id, delivery);
    }
    taken = deliveries.map((delivery) => ({ delivery, subscription: name, state: 'open' }));
  });
  if (!lasted) return [];
  for (const { delivery } of taken) model.message(delivery.id).receivedBy.add(name);
  model.deliveries.push(...taken);
  return taken;
}

async function acknowledge(model: Model, real: Real, taken: ModelDelivery[], how: string) {
  const open = taken.filter(({ state }) => state === 'open');
  // The references of a removed subscription last until the collector gets to them.
  const orphans = taken.filter(({ state }) => state === 'orphaned');
  const lasted = await write(real, how, async (options) => {
    const deliveries = taken.map(({ delivery }) => delivery);
    const { acknowledged } = await real.store.ack(deliveries, options);
    expect(acknowledged).toBeGreaterThanOrEqual(open.length);
    expect(acknowledged).toBeLessThanOrEqual(open.length + orphans.length);
  });
  if (!lasted) return;
  for (const one of open) {
    one.state = 'acknowledged';
    model.message(one.delivery.id).holders.delete(one.subscription);
  }
}

const max = fc.integer({ min: 1, max: 8 });

export const receive = command('receive', { choice, max, via }, async (model, real, args) => {
  const name = pick([...model.subscriptions.keys()], args.choice);
  if (name) await receiveFrom(model, real, name, args.max, args.via);
});

export const ack = command('ack', { choice, max, via }, (model, real, args) => {
  const unsettled = model.deliveries.filter(({ state }) => state !== 'acknowledged');
  const start = args.choice % unsettled.length;
  return acknowledge(model, real, unsettled.slice(start, start + args.max), args.via);
});

export const doubleAck = command('doubleAck', { choice, via }, async (model, real, args) => {
  const settled = model.deliveries.filter(({ state }) => state === 'acknowledged');
  const again = pick(settled, args.choice);
  if (again) await acknowledge(model, real, [again], args.via);
});

/** Every subscription of a topic receives and acknowledges. Single acks alone would seldom make garbage. */
export const consume = command('consume', { topic, max }, async (model, real, args) => {
  for (const name of model.subscribersOf(args.topic)) {
    await acknowledge(model, real, await receiveFrom(model, real, name, args.max, 'store'), 'store');
  }
});

export const hold = command(
  'hold',
  { name: holdName, choice, aimsAtGarbage: fc.boolean(), via },
  async (model, real, { name, ...args }) => {
    const id = pick(args.aimsAtGarbage ? model.garbage : [...model.messages.keys()], args.choice);
    if (!id) return;
    const { stored, holders } = model.message(id);
    const lasted = await write(real, args.via, async (options) => {
      const holding = real.store.hold(id, name, options);
      if (stored) expect(await holding).toBe(!holders.has(name));
      else await expectCode(holding, 'MESSAGE_GONE');
    });
    if (lasted && stored) holders.add(name);
  },
);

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
  { name: subscription, topic, via },
  async (model, real, { name, ...args }) => {
    const topic = model.subscriptions.get(name) ?? args.topic;
    const lasted = await write(real, args.via, (options) => real.store.subscribe(name, { topic }, options));
    if (lasted) model.subscriptions.set(name, topic);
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
