import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection, type Connection } from 'mysql2/promise';
import { openStore, type Store } from 'spoolgc';
import { startProxy, type Proxy } from '../../test/support/proxy.js';
import { createBed } from '../support/beds.js';
import { bodyOf, KB, publishAll } from '../support/fill.js';
import { heading, number, ratio } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';
import { expectCount, verifyEmpty } from '../support/shop.js';

const WARM_UPS = 3;
const body = bodyOf(KB);

/** The store and the caller reach the server through a proxy each, which counts. */
interface Wires {
  store: Store;
  connection: Connection;
  own: Proxy;
  callers: Proxy;
  /** How long to wait for work that the store puts off, in ms. */
  aftermath: number;
}

interface Calls {
  label: string;
  times: number;
  call(): Promise<unknown>;
  quiet?: number;
  atMost?: number;
}

/** Makes each call in a transaction of its own, whose BEGIN and COMMIT are not counted. */
async function countCalls(wires: Wires, { label, times, call, quiet = 0, atMost }: Calls) {
  const { connection, own, callers, aftermath } = wires;
  async function repeat(count: number, pause: number) {
    const trips = { callers: 0, own: 0, ownInAll: -own.roundTrips() };
    for (let n = 0; n < count; n++) {
      if (pause > 0) await sleep(pause);
      await connection.query('BEGIN');
      const before = { callers: callers.roundTrips(), own: own.roundTrips() };
      await call();
      trips.callers += callers.roundTrips() - before.callers;
      trips.own += own.roundTrips() - before.own;
      await connection.query('COMMIT');
    }
    await sleep(aftermath);
    return { ...trips, ownInAll: trips.ownInAll + own.roundTrips() };
  }
  await repeat(WARM_UPS, 0);
  const trips = await repeat(times, quiet);
  heading(`MariaDB: round trips of ${label}, the mean of ${number(times)}`);
  ratio("on the caller's connection", trips.callers / times, { atMost });
  ratio("on the store's own, during the call", trips.own / times);
  ratio("on the store's own, with what is put off", trips.ownInAll / times);
}

/** From the worker's start until it has stopped, on all its connections. */
async function countWork({ store, own }: Wires, count: number, transactional: boolean): Promise<number> {
  await publishAll(store, 'bench', count, () => ({ body }));
  // A report first does any routing that was put off.
  await store.report();
  const before = own.roundTrips();
  const seen = new Set<string>();
  let worker;
  await new Promise<void>((resolve, reject) => {
    const handler = async (delivery, context) => {
      if (!body.equals(await delivery.bytes())) throw new Error('A body has changed.');
      if (transactional) await context.connection.query('INSERT INTO handled VALUES (?)', [delivery.id]);
      if (seen.add(delivery.id).size === count) resolve();
    };
    worker = transactional ? store.work('reader', handler, { transactional }) : store.work('reader', handler);
    worker.on('error', reject);
  });
  await worker.stop();
  return (own.roundTrips() - before) / count - (transactional ? 1 : 0);
}

export const roundTrips: Scenario = async ({ runs, scaled }) => {
  const [times, backlog, quiet] = [100, 1_000, 2_000].map(scaled);
  const bed = await createBed('MariaDB');
  const [own, callers] = [await startProxy(bed.address), await startProxy(bed.address)];
  const store = await openStore(own.address, { migrate: true });
  const connection = await createConnection(callers.address);
  const wires = { store, connection, own, callers, aftermath: scaled(250) };
  await connection.query('CREATE TABLE handled (id VARCHAR(64) PRIMARY KEY)');
  await store.subscribe('reader', { topic: 'bench' });

  let published = 0;
  const publish = async (keys = {}) => {
    await store.publish('bench', { body, ...keys }, { connection });
    published++;
  };
  const label = 'a publish in a transaction';
  await countCalls(wires, { label, times, call: publish, atMost: 2 });
  await countCalls(wires, {
    label: `${label} after ${number(quiet)} ms of quiet`,
    times: runs,
    quiet,
    call: publish,
    atMost: 2,
  });
  await countCalls(wires, {
    label: `${label} with an ordering and an idempotency key`,
    times,
    call: () => publish({ orderingKey: `customer ${published}`, idempotencyKey: `order ${published}` }),
    atMost: 4,
  });

  const deliveries = await store.receive('reader', { max: published, lease: '1h' });
  expectCount('deliveries', deliveries.length, published);
  await countCalls(wires, {
    label: 'an ack in a transaction',
    times,
    call: () => store.ack(deliveries.pop(), { connection }),
  });
  await store.ack(deliveries);

  heading(`MariaDB: round trips for each message in work(), on a backlog of ${number(backlog)}`);
  ratio('plain', await countWork(wires, backlog, false), { atMost: 1 });
  ratio("transactional, besides the handler's own", await countWork(wires, backlog, true), { atMost: 3.5 });

  const [[{ n }]] = (await connection.query('SELECT COUNT(*) AS n FROM handled')) as [
    { n: number }[],
    unknown,
  ];
  expectCount('handled deliveries', n, backlog);
  await store.purge();
  await verifyEmpty(bed);
  await Promise.all([store.close(), connection.end()]);
  await Promise.all([own.close(), callers.close(), bed.drop()]);
};
