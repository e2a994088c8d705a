// One process of the fault run. It writes what it was promised, and what it saw, to a ledger outside the store.
// Arguments: ROLE ADDRESS LEDGER SEED [SUBSCRIPTION [KIND OF WORKER]]
import { createHash, randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';
import { ownTransactions } from './own-transactions.mjs';
import { seeded } from './random.mjs';

const [role, address, ledger, seed, subscription, kind = 'wide'] = process.argv.slice(2);
const random = seeded(Number(seed));
const record = (...words) => appendFileSync(ledger, `${words.join(' ')}\n`);
const digestOf = (bytes) => createHash('sha1').update(bytes).digest('hex');

/** What a fault may cause. Any other error is the product's. */
const EXPECTED = ['UNREACHABLE', 'COMMIT_UNKNOWN', 'DISK_FULL', 'LOCK_TIMEOUT', 'LEASE_LOST', 'MESSAGE_GONE'];
if (role === 'sender' || role === 'receiver') EXPECTED.push('OWN_STATEMENT', 'RETRY_TRANSACTION');

function noteFailure(error) {
  const isExpected = EXPECTED.includes(error.code);
  record(isExpected ? 'failure' : 'surprise', error.code, isExpected ? '' : JSON.stringify(error.stack));
}

async function forever(action, pause) {
  for (;;) {
    await action().catch(noteFailure);
    await sleep(random.below(pause));
  }
}

async function isIntact(message) {
  const parts = await Promise.all(message.parts.map((part) => part.bytes()));
  return digestOf(Buffer.concat(parts)) === message.properties.digest;
}

async function noteDelivery(delivery) {
  record((await isIntact(delivery)) ? 'delivered' : 'damaged', delivery.id, subscription);
  if (delivery.properties.mark) record('seen', delivery.properties.mark);
  if (!delivery.lease.isCounted) record('ahead');
}

const anySize = () =>
  random.below(400) === 0 ? 3_000_000 : random.below(random.below(20) === 0 ? 300_000 : 2_000);
const anyTopic = () => (random.below(3) === 0 ? 'single' : 'shared');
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
  };
}

/** With one handler at a time, any backlog makes a worker lease ahead. */
const WORKERS = { wide: { concurrency: 8 }, quick: {}, transactional: { transactional: true } };

const ROLES = {
  publisher(store) {
    const holds = [];
    return forever(async () => {
      const messages = Array.from({ length: random.below(40) === 0 ? 80 : 1 + random.below(3) }, () =>
        newMessage(),
      );
      const results = await store.publishMany(anyTopic(), messages);
      for (const { id, subscriptions } of results) record('confirmed', id, ...subscriptions);
      if (random.below(2) === 0) return;
      // By now the message may be acknowledged, and the hold races a purge.
      await sleep(random.below(40));
      const [{ id }] = results;
      await store.hold(id, 'audit');
      record('held', id);
      if (holds.push(id) < 5) return;
      const oldest = holds.shift();
      const message = await store.get(oldest);
      record(
        message && (await isIntact(message).catch((error) => error.code !== 'MESSAGE_GONE'))
          ? 'releasing'
          : 'lost',
        oldest,
      );
      await store.release(oldest, 'audit');
    }, 40);
  },

  /** Publishes one message at a time, in transactions of its own. */
  sender(store) {
    const transact = ownTransactions(address, random);
    return forever(async () => {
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
    store
      .work(subscription, noteDelivery, { ...WORKERS[kind], pollInterval: '50ms' })
      .on('error', noteFailure);
  },

  purger: (store) => forever(() => store.purge(), 300),
};

let store;
while (!store)
  store = await openStore(address, address.includes('://') ? { connections: 4 } : {}).catch((error) =>
    sleep(100, noteFailure(error)),
  );
await ROLES[role](store);
