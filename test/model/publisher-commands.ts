import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect } from 'vitest';
import { foldUsage } from '../../src/collector/fold-usage.js';
import { FRAGMENT_BYTES } from '../../src/core/limits.js';
import { MOST_UNFOLDED_ROWS } from '../../src/publish/thresholds.js';
import { BYTES_PER_STEP } from '../../src/publish/upload.js';
import { runOn } from '../support/collecting.js';
import { hours, onceIn, topic } from './arguments.js';
import { purgeAbandoned } from './collector-commands.js';
import { choice, command, pick, type Real } from './command.js';
import { properties } from './filters.js';
import { expectNoChange } from './invariants.js';
import { ARCHIVE, HOUR, partsOf, retentionOf, SMALLEST_SHARED, type Amount, type Model } from './model.js';
import { expectCode, publishVia as via, write } from './transactions.js';

const content = fc.record({
  size: fc.nat(40),
  /** In a caller's transaction: too large for an arrival's row, or for one step of a stream. */
  largeSize: onceIn(12, fc.constantFrom(...Array(7).fill(FRAGMENT_BYTES + 1), BYTES_PER_STEP + 100)),
  isStreamed: onceIn(8, fc.constant(true)),
  attachmentSize: onceIn(2, fc.nat(40)),
  properties,
  orderingKey: onceIn(2, fc.constantFrom('a', 'a', 'A', 'b')),
  delay: onceIn(6, hours(1, 2)),
  ttl: onceIn(5, hours(1, 2, 4)),
  idempotencyKey: onceIn(5, fc.constantFrom('k', 'K')),
});

function draft(
  serial: number,
  { size: smallSize, largeSize, isStreamed, attachmentSize, taken = {}, ...fields },
  isCallers: boolean,
) {
  const size = (isCallers && largeSize) || smallSize;
  const body = taken.body?.bytes ?? Buffer.alloc(size, `${serial} body `);
  const attachment =
    taken.attachment?.bytes ??
    (attachmentSize === undefined ? undefined : Buffer.alloc(attachmentSize, `${serial} part `));
  const parts = attachment ? [{ name: 'attachment', data: taken.attachment?.part ?? attachment }] : [];
  return {
    message: { ...fields, body: taken.body?.part ?? body, parts },
    body,
    attachment,
    isStreamed: !taken.body && (isStreamed || size > BYTES_PER_STEP),
    size: body.length + (attachment?.length ?? 0),
  };
}

/** Adds to each draft whether it repeats an idempotency key, and who would keep it. */
function route(model: Model, topic: string, drafts: ReturnType<typeof draft>[]) {
  return drafts.map((one, index) => {
    const { idempotencyKey, properties } = one.message;
    const key = idempotencyKey && `${topic} ${idempotencyKey}`;
    const duplicate =
      key !== undefined &&
      ((model.idempotencyKeys.get(key)?.endsAt ?? 0) > model.now ||
        drafts.slice(0, index).some(({ message }) => message.idempotencyKey === idempotencyKey));
    const subscriptions = model
      .subscribersOf(topic)
      .filter((name) => !duplicate && model.wants(name, properties));
    const retained = !duplicate && Boolean(model.topics[topic].retention);
    const archived = !duplicate && model.archives(topic, properties);
    const stored = retained || archived || subscriptions.length > 0;
    return { ...one, key, duplicate, subscriptions, retained, archived, stored };
  });
}

function refusalOf(model: Model, topic: string, routed: ReturnType<typeof route>) {
  const { retention, allowNoSubscribers } = model.topics[topic];
  const isOpen =
    model.subscribersOf(topic).length > 0 ||
    model.archive?.topic === topic ||
    retention ||
    allowNoSubscribers;
  if (!isOpen && routed.some(({ duplicate }) => !duplicate)) return 'NO_SUBSCRIBERS';
  const expiresFirst = ({ duplicate, message: { delay = 0, ttl = model.topics[topic].ttl ?? Infinity } }) =>
    !duplicate && delay >= ttl;
  if (routed.some(expiresFirst)) return 'INVALID_ARGUMENT';

  const passes = (limit: Partial<Amount> | null | undefined, ids: string[], added: typeof routed) =>
    added.length > 0 &&
    (ids.length + added.length > (limit?.messages ?? Infinity) ||
      added.reduce((sum, { size }) => sum + size, model.amountOf(ids).bytes) > (limit?.bytes ?? Infinity));
  const isFull =
    passes(
      model.settings.highThreshold,
      model.stored,
      routed.filter(({ stored }) => stored),
    ) ||
    [...model.subscriptions].some(([name, { highThreshold }]) =>
      passes(
        highThreshold,
        model.heldBy(name),
        routed.filter(({ subscriptions }) => subscriptions.includes(name)),
      ),
    );
  return isFull ? 'THRESHOLD_REACHED' : undefined;
}

function noteStored(model: Model, topic: string, id: string, routed: ReturnType<typeof route>[number]) {
  const { message, body, attachment, size, subscriptions, retained, archived } = routed;
  const { properties, orderingKey, delay = 0, ttl = model.topics[topic].ttl ?? Infinity } = message;
  model.messages.set(id, {
    topic,
    publishedAt: model.now,
    dueAt: model.now + delay,
    cancelledFor: new Set(),
    body,
    attachment,
    size,
    properties,
    orderingKey,
    holders: new Map(),
    stored: true,
  });
  for (const name of subscriptions)
    model.keep(id, name, { dueAt: model.now + delay, endsAt: model.now + ttl });
  if (retained) model.keep(id, retentionOf(topic));
  if (archived) model.keep(id, ARCHIVE);
}

async function publishContents(model: Model, real: Real, { topic, via, contents, isGone = false }, call) {
  // Or the publish would start a fold of its own, in the middle of a later command.
  if ((await real.db.count('usage_log')) > MOST_UNFOLDED_ROWS) await foldUsage(runOn(real.store));
  const routed = route(
    model,
    topic,
    contents.map((one, index) => draft(model.messages.size + index, one, via !== 'store')),
  );
  const messages = routed.map(({ message, isStreamed }) =>
    isStreamed ? { ...message, body: Readable.from([message.body]) } : message,
  );
  const reason = refusalOf(model, topic, routed);
  // Such a call may end before it has looked for the part.
  if (isGone && (reason || routed.some(({ stored }) => !stored))) return;
  const refusal = isGone ? 'MESSAGE_GONE' : reason;
  if (refusal) {
    const refuse = () =>
      write(real, via, (options) => expectCode((async () => call(messages, options))(), refusal), {
        neverConflicts: true,
      });
    await (via.cutAfter || isGone ? refuse() : expectNoChange(real, refuse));
    return purgeAbandoned(model, real);
  }

  let results;
  const lasted = await write(real, via, async (options) => (results = await call(messages, options)), {
    neverConflicts: true,
  });
  if (!results) return purgeAbandoned(model, real);
  const keys = new Map(model.idempotencyKeys);
  const endsAt = model.now + (model.topics[topic].idempotencyWindow ?? 24 * HOUR);
  for (const [index, one] of routed.entries()) {
    const { key, stored, duplicate, subscriptions } = one;
    const { id } = results[index];
    if (key && !duplicate) keys.set(key, { id, endsAt });
    expect({ ...results[index], subscriptions: results[index].subscriptions.sort() }).toEqual({
      id: key ? keys.get(key)?.id : id,
      stored,
      duplicate,
      subscriptions: subscriptions.sort(),
    });
    if (lasted && stored) noteStored(model, topic, id, one);
  }
  if (lasted) model.idempotencyKeys = keys;
  // The routing claims the keys of a call that could not.
  if (via.next === 'refusal') await real.other.context.bookkeeping.catchUp();
}

export const publish = command('publish', { topic, content, via }, (model, real, args) =>
  publishContents(model, real, { ...args, contents: [args.content] }, async ([message], options) => [
    await real.store.publish(args.topic, message, options),
  ]),
);

const publishAll = (model: Model, real: Real, args) =>
  publishContents(model, real, args, (messages, options) =>
    real.store.publishMany(args.topic, messages, options),
  );

export const publishMany = command(
  'publishMany',
  { topic, contents: fc.array(content, { minLength: 1, maxLength: 5 }), via },
  publishAll,
);

const isShareable = (bytes: Buffer) => bytes.length >= SMALLEST_SHARED;

/** Publishes a part of an earlier message again, in one or two messages. The large parts begin here too. */
export const forward = command(
  'forward',
  {
    topic,
    aim: fc.constantFrom('held', 'held', 'held', 'garbage', 'garbage', 'purged', 'small'),
    choice,
    as: fc.constantFrom(['attachment'], ['attachment'], ['body'], ['body', 'attachment']),
    contents: fc.array(content, { minLength: 1, maxLength: 2 }),
    via,
  },
  async (model, real, { aim, as, ...args }) => {
    const large = (ids: string[]) => ids.filter((id) => partsOf(model.message(id)).some(isShareable));
    const ids = {
      held: large(model.held),
      garbage: large(model.garbage),
      purged: large(model.idsWhere(({ stored, handle }) => !stored && handle !== undefined)),
      small: model.held,
    }[aim];
    const id = pick(ids.length > 0 ? ids : large(model.stored), args.choice);
    if (!id) {
      const contents = [{ ...args.contents[0], largeSize: undefined, attachmentSize: SMALLEST_SHARED }];
      return publishAll(model, real, { ...args, contents });
    }
    const source = model.message(id);
    source.handle ??= await real.store.get(id);
    const name = (source.attachment?.length ?? -1) >= source.body.length ? 'attachment' : 'body';
    const take = () => ({
      part: source.handle.part(name),
      bytes: isShareable(source[name]) ? source[name] : Buffer.from(source[name]),
    });
    const contents = args.contents.map((one) => ({
      ...one,
      taken: Object.fromEntries(as.map((place) => [place, take()])),
    }));
    await publishAll(model, real, { ...args, contents, isGone: !source.stored });
  },
);
