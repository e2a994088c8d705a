// A process of the fault run that uses the library.
import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';
import {
  address,
  anySize,
  anyTopic,
  EXPECTED,
  forever,
  isInAHurry,
  kind,
  noteFailure,
  random,
  record,
  role,
  subscription,
} from './acting.mjs';
import { ACTIVATION, RETENTION } from './constants.mjs';
import { digestOf, isIntact } from './digest.mjs';
import { ownTransactions } from './own-transactions.mjs';

if (role === 'sender' || role === 'receiver') EXPECTED.push('OWN_STATEMENT', 'RETRY_TRANSACTION');
if (role === 'publisher') EXPECTED.push('OWN_STATEMENT');
if (role === 'purger') EXPECTED.push('ARCHIVE_FAILED');

async function noteDelivery(delivery) {
  record((await isIntact(delivery)) ? 'delivered' : 'damaged', delivery.id, subscription);
  if (delivery.properties.mark) record('seen', delivery.properties.mark);
  if (!delivery.lease.isCounted) record('ahead');
}

const anyEnd = () => (random.below(6) === 0 ? 'ROLLBACK' : 'COMMIT');

function newMessage(size = anySize(), mark = undefined) {
  const [body, extra] = [
    Buffer.alloc(size, `${random.below(1e9)}`),
    Buffer.alloc(random.below(100), 'extra'),
  ];
  return {
    body: size > 100_000 ? Readable.from([body]) : body,
    parts: [{ name: 'extra', data: extra }],
    properties: { digest: digestOf(Buffer.concat([body, extra])), ...(mark && { mark }) },
    orderingKey: random.below(10) === 0 ? `key ${random.below(50)}` : undefined,
    priority: random.below(8) === 0 ? 1 + random.below(9) : undefined,
  };
}

/** Says that the messages look free, whatever keeps them. Only the purge's guard makes that harmless. */
async function nominate(transact, ids) {
  const real = ids.map((id) => id.replaceAll('-', ''));
  // With enough neighbours that do not exist, a purge tries a range, which has a guard of its own.
  const neighbours = Array.from(
    { length: random.oneOf([0, 70]) },
    () => real[0].slice(0, -8) + randomUUID().slice(0, 8),
  );
  const hex = [...real, ...neighbours].sort();
  const bytes = (digits) => (address.startsWith('postgres:') ? `decode('${digits}', 'hex')` : `x'${digits}'`);
  await transact('COMMIT', (_, run) =>
    run(`INSERT INTO spoolgc_zero_sum (lowest_id, nonce, highest_id, id_count, ids)
         VALUES (${bytes(hex[0])}, ${random.below(1e9)}, ${bytes(hex.at(-1))}, ${hex.length}, ${bytes(hex.join(''))})`),
  );
  record('nominated', ids.length);
}

/** Sends a call and an ordinary message through the inbox. */
async function sendFromSql(transact) {
  const [end, mark] = [anyEnd(), randomUUID()];
  const properties = JSON.stringify({ digest: digestOf(mark), mark });
  if (end === 'ROLLBACK') record('undone', mark);
  await transact(end, (_, run) =>
    run(`INSERT INTO spoolgc_inbox (topic, body, properties)
         VALUES ('call:${ACTIVATION}', '{"given": "${mark}"}', NULL), ('${anyTopic()}', '${mark}', '${properties}')`),
  );
  if (end === 'COMMIT') record('called', mark);
}

/** Looks for a message once its subscribers have had time to finish, and before its retention is over. */
async function checkRetention(store, id, publishBegan) {
  await sleep(RETENTION.age / 2);
  const message = await store.get(id);
  if (Date.now() < publishBegan + RETENTION.age) record(message ? 'retained' : 'unretained', id);
}

async function replay(store, { id, subscriptions }) {
  // Only workers read these, so no acknowledgement counts as settled twice.
  const name = subscriptions.find((each) => FORWARDERS.includes(each));
  record('replaying', id, name);
  const { replayed } = await store.replay(name, { id, force: true });
  if (replayed > 0) record('replayed', id, name);
}

/** A smaller part would be copied. */
const SMALLEST_SHARED = 64 * 1024;
const MOST_HOPS = 2;

const isWorthForwarding = (message) =>
  message.part('body').size >= SMALLEST_SHARED && (message.properties.hops ?? 0) < MOST_HOPS;

/** It shares the body, and copies any other part. */
function forwardOf(message, mark = undefined) {
  const { digest, hops = 0 } = message.properties;
  return {
    body: message.part('body'),
    parts: message.parts.slice(1).map((part) => ({ name: part.name, data: part })),
    properties: { digest, hops: hops + 1, ...(mark && { mark }) },
  };
}

/** One subscription of each topic forwards: one in its handler's transaction, and one outside. */
const FORWARDERS = ['shipping', 'mailer'];

/** With one handler at a time, any backlog makes a worker lease ahead. */
const WORKERS = {
  wide: { concurrency: 8 },
  quick: {},
  transactional: { transactional: true },
  batch: { size: 20 },
};

const ROLES = {
  publisher(store) {
    const holds = [];
    const transact = ownTransactions(address, random);
    const self = randomUUID();
    let [rounds, queued] = [0, 0];
    return forever(async () => {
      const messages = Array.from({ length: random.below(40) === 0 ? 80 : 1 + random.below(3) }, (_, index) =>
        newMessage(index === 0 && rounds++ % 12 === 0 ? SMALLEST_SHARED : anySize()),
      );
      // Nobody else uses these keys, so their order is that of the confirmations.
      const keyed = random.below(3) === 0 ? messages.slice(0, 3) : [];
      for (const message of keyed) message.orderingKey = `${self}/${Math.floor(queued++ / 4)}`;
      const [topic, began] = [anyTopic(), Date.now()];
      const results = await store.publishMany(topic, messages);
      for (const { id, subscriptions } of results) record('confirmed', id, ...subscriptions);
      keyed.forEach(({ orderingKey }, index) => record('queued', results[index].id, orderingKey));
      if (topic === RETENTION.topic) checkRetention(store, results.at(-1).id, began).catch(noteFailure);
      if (random.below(4) === 0)
        await nominate(
          transact,
          results.map(({ id }) => id),
        );
      if (random.below(2) === 0) return;
      // By now the message may be acknowledged, and the hold races a purge.
      await sleep(random.below(40));
      const [{ id }] = results;
      await store.hold(id, 'audit');
      record('held', id);
      if (holds.push(results[0]) < 5) return;
      const published = holds.shift();
      const oldest = published.id;
      const message = await store.get(oldest);
      record(
        message && (await isIntact(message).catch((error) => error.code !== 'MESSAGE_GONE'))
          ? 'releasing'
          : 'lost',
        oldest,
      );
      // After the release, a replay races a purge.
      const replayAt = random.oneOf(['held', 'released', 'never']);
      if (replayAt === 'held') await replay(store, published);
      await store.release(oldest, 'audit');
      if (replayAt === 'released') await replay(store, published);
      if (!message || !isWorthForwarding(message)) return;
      // Nothing may keep it now, and sharing its body races a purge.
      await sleep(random.below(400));
      const forwarded = await store.publish(anyTopic(), forwardOf(message));
      record('confirmed', forwarded.id, ...forwarded.subscriptions);
    }, 40);
  },

  /** Publishes one message at a time, in transactions of its own. */
  sender(store) {
    const transact = ownTransactions(address, random);
    return forever(async () => {
      if (random.below(4) === 0) return sendFromSql(transact);
      // A call that fails gives no id, so the message is known by its mark.
      const [end, mark] = [anyEnd(), randomUUID()];
      const message = newMessage(random.below(10) === 0 ? 300_000 : anySize(), mark);
      if (end === 'ROLLBACK') record('undone', mark);
      const { result, isCut } = await transact(end, (options) => store.publish(anyTopic(), message, options));
      if (isCut) record('cut');
      if (end === 'ROLLBACK') return;
      if (result) record('confirmed', result.id, ...result.subscriptions);
      record(result ? 'sent' : 'undone', mark);
    }, 30);
  },

  /** Acknowledges one delivery at a time, in transactions of its own. */
  receiver(store) {
    const transact = ownTransactions(address, random);
    return forever(async () => {
      // Each rollback costs a whole lease, which would drag out the end of the run.
      if (isInAHurry()) {
        const deliveries = await store.receive(subscription, { max: 50 });
        for (const delivery of deliveries) await noteDelivery(delivery);
        return store.ack(deliveries);
      }
      for (const delivery of await store.receive(subscription, { max: 5 })) {
        const end = anyEnd();
        // After a rollback it must come again, or it counts as undelivered.
        if (end === 'COMMIT') await noteDelivery(delivery);
        const { result, isCut } = await transact(end, (options) => store.ack(delivery, options));
        if (isCut) record('cut');
        if (end === 'COMMIT' && result?.acknowledged) record('settled', delivery.id, subscription);
      }
    }, 30);
  },

  worker(store) {
    async function handle(delivery, { connection }) {
      await noteDelivery(delivery);
      if (!FORWARDERS.includes(subscription) || !isWorthForwarding(delivery)) return;
      // The handler is tried until it succeeds, so a message with this mark must turn up.
      const mark = `after-${delivery.id}`;
      record('forwarding', mark);
      const { id, subscriptions } = await store.publish(
        anyTopic(),
        forwardOf(delivery, mark),
        connection && { connection },
      );
      if (!connection) record('confirmed', id, ...subscriptions);
    }
    async function handleBatch(deliveries, context) {
      for (const delivery of deliveries) await handle(delivery, context);
      record('batch', deliveries.length);
    }
    const options = { ...WORKERS[kind], pollInterval: '50ms' };
    const worker =
      kind === 'batch'
        ? store.workBatch(subscription, handleBatch, options)
        : store.work(subscription, handle, options);
    worker.on('error', noteFailure);
  },

  /** The daemons seal only segments that are full or old, so this seals the others. */
  purger: (store) =>
    forever(
      () =>
        store
          .runJob('archive')
          .catch(noteFailure)
          .then(() => store.purge()),
      300,
    ),
};

let store;
while (!store)
  store = await openStore(address, address.includes('://') ? { connections: 4 } : {}).catch((error) =>
    sleep(100, noteFailure(error)),
  );
await ROLES[role](store);
