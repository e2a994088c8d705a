// node examples/outbox/main.mjs [ADDRESS]: places orders, and waits until their events are handled and collected.
import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';
import { connect } from './database.mjs';
import { placeOrder, setUp, startSubscribers, SUBSCRIBERS } from './service.mjs';

function temporaryFile() {
  const folder = mkdtempSync(join(tmpdir(), 'spoolgc-outbox-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return join(folder, 'shop.db');
}

async function isCollected(store) {
  const { holders, messages } = await store.report();
  const isHandled = holders.every((holder) => !SUBSCRIBERS.includes(holder.name) || holder.messages === 0);
  return isHandled && messages.collectable === 0;
}

const address = process.argv[2] ?? temporaryFile();
const store = await openStore(address, { migrate: true });
const database = await connect(address);
await setUp(store, database);

const { emailed, sales } = startSubscribers(store);
store.startCollector({ schedule: '* * * * * *' }); // every second

for (let number = 1; number <= 20; number++) {
  const order = { id: randomUUID(), number, cents: number * 100, isDeclined: number === 13 };
  await placeOrder(store, database, order).catch((error) => {
    console.log(`Order ${number} was rolled back, and its event with it: ${error.message}.`);
  });
}
while (!(await isCollected(store))) await sleep(100);

const rowsIn = async (table) => (await database.query(`SELECT COUNT(*) AS n FROM ${table}`))[0].n;
console.log(`
Every event was handled and collected.
  orders            ${await rowsIn('outbox_orders')}
  invoices          ${await rowsIn('outbox_invoices')}
  emails            ${emailed.size}
  sales counted     ${sales.size}
  messages stored   ${(await store.report()).messages.stored}`);

await store.close(); // stops the workers and the collector too
await database.close();
