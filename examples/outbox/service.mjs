// An order service with a transactional outbox, and the three subscribers to its events.
import { query } from './database.mjs';

const TOPIC = 'outbox.orders';
export const SUBSCRIBERS = ['outbox.billing', 'outbox.email', 'outbox.analytics'];

export async function setUp(store, database) {
  for (const table of ['outbox_orders', 'outbox_invoices']) {
    await database.query(`CREATE TABLE IF NOT EXISTS ${table} (id CHAR(36) PRIMARY KEY, cents INT NOT NULL)`);
  }
  // The default waits 2 s before the first retry.
  for (const name of SUBSCRIBERS) await store.subscribe(name, { topic: TOPIC, retry: { delay: '50ms' } });
}

/** The order and its event commit together, or neither does. */
export function placeOrder(store, database, order) {
  return database.transaction(async (connection) => {
    await query(connection, 'INSERT INTO outbox_orders (id, cents) VALUES (?, ?)', [order.id, order.cents]);
    await store.publish(TOPIC, { json: order }, { connection });
    if (order.isDeclined) throw new Error('the card was declined');
  });
}

/** Starts a worker for each subscriber. A message can come twice, so two of them keep their results by id. */
export function startSubscribers(store) {
  const emailed = new Set();
  const sales = new Map();

  // Transactional: the invoice commits with the acknowledgement, so there is exactly one.
  async function bill(delivery, { connection }) {
    const { id, cents } = await delivery.json();
    await query(connection, 'INSERT INTO outbox_invoices (id, cents) VALUES (?, ?)', [id, cents]);
  }

  // Flaky: throwing fails the attempt, and the message comes again.
  async function email(delivery) {
    const { id, number } = await delivery.json();
    if (number % 5 === 0 && delivery.attempt < 3) throw new Error(`the mail for order ${number} timed out`);
    emailed.add(id);
  }

  async function count(delivery) {
    const { id, cents } = await delivery.json();
    sales.set(id, cents);
  }

  const workers = [
    store.work('outbox.billing', bill, { transactional: true, concurrency: 4 }),
    store.work('outbox.email', email, { concurrency: 4 }),
    store.work('outbox.analytics', count),
  ];
  for (const worker of workers) {
    worker.on('error', (error, delivery) => {
      console.log(delivery ? `Attempt ${delivery.attempt} failed: ${error.message}.` : error.message);
    });
  }
  return { emailed, sales };
}
