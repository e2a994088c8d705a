// One process of the fault run. It writes what it was promised, and what it saw, to a ledger outside the store.
// Arguments: ROLE ADDRESS LEDGER SEED [SUBSCRIPTION]
import { createHash } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';
import { seeded } from './random.mjs';

const [role, address, ledger, seed, subscription] = process.argv.slice(2);
const random = seeded(Number(seed));
const record = (...words) => appendFileSync(ledger, `${words.join(' ')}\n`);
const digestOf = (bytes) => createHash('sha1').update(bytes).digest('hex');

/** What a fault may cause. Any other error is the product's. */
const EXPECTED = ['UNREACHABLE', 'COMMIT_UNKNOWN', 'DISK_FULL', 'LOCK_TIMEOUT', 'LEASE_LOST', 'MESSAGE_GONE'];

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

function newMessage() {
  const size = random.below(400) === 0 ? 3_000_000 : random.below(random.below(20) === 0 ? 300_000 : 2_000);
  const [body, extra] = [
    Buffer.alloc(size, `${random.below(1e9)}`),
    Buffer.alloc(random.below(100), 'extra'),
  ];
  return {
    body: size > 100_000 ? Readable.from([body]) : body,
    parts: [{ name: 'extra', data: extra }],
    properties: { digest: digestOf(Buffer.concat([body, extra])) },
    orderingKey: random.below(10) === 0 ? `key ${random.below(50)}` : undefined,
  };
}

const ROLES = {
  publisher(store) {
    const holds = [];
    return forever(async () => {
      const topic = random.below(3) === 0 ? 'single' : 'shared';
      const messages = Array.from({ length: random.below(40) === 0 ? 80 : 1 + random.below(3) }, newMessage);
      const results = await store.publishMany(topic, messages);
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

  worker(store) {
    const handler = async (delivery) =>
      record((await isIntact(delivery)) ? 'delivered' : 'damaged', delivery.id, subscription);
    store.work(subscription, handler, { concurrency: 8, pollInterval: '50ms' }).on('error', noteFailure);
  },

  purger: (store) => forever(() => store.purge(), 300),
};

let store;
while (!store)
  store = await openStore(address, address.startsWith('mysql:') ? { connections: 4 } : {}).catch((error) =>
    sleep(100, noteFailure(error)),
  );
await ROLES[role](store);
