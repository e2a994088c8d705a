// node examples/hub/main.mjs [ADDRESS FOLDER]: routes documents, archives them, empties the store and restores one.
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';
import { digestOf, receiveDocument, setUp, startSystems } from './hub.mjs';

const KINDS = ['invoice', 'order', 'contract'];
const DISPUTED = 4;

function temporaryPlaces() {
  const folder = mkdtempSync(join(tmpdir(), 'spoolgc-hub-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return [join(folder, 'hub.db'), join(folder, 'archive')];
}

const args = process.argv.slice(2);
if (args.length !== 0 && args.length !== 2) {
  console.error('Usage: node examples/hub/main.mjs [ADDRESS FOLDER]');
  process.exit(2);
}
const [address, folder] = args.length > 0 ? args : temporaryPlaces();
const store = await openStore(address, { migrate: true });
await setUp(store, folder);
const handled = startSystems(store);

async function untilHandled() {
  const isBehind = ({ kind, messages }) => kind === 'subscription' && messages > 0;
  while ((await store.report()).holders.some(isBehind)) await sleep(50);
}

/** A daemon does both by itself. Here they are called, so as not to wait for it. */
async function archiveAndPurge() {
  const { figures } = await store.runJob('archive');
  await store.purge();
  return `${figures.archived} archived, ${(await store.report()).messages.stored} left in the store`;
}

const sent = new Map();
for (let number = 1; number <= 12; number++) {
  const document = {
    number,
    kind: KINDS[(number - 1) % 3],
    total: number * 1_000,
    scan: randomBytes(500_000),
  };
  const { id } = await receiveDocument(store, document);
  sent.set(number, { id, digest: await digestOf([document.scan]) });
}
await untilHandled();

const isIntact = ({ number, digest }) => digest === sent.get(number).digest;
for (const [name, documents] of Object.entries(handled)) {
  const numbers = documents.filter(isIntact).map(({ number }) => number);
  console.log(`${name} got documents ${numbers.sort((a, b) => a - b).join(', ')}, with their scans intact.`);
}
const { messages, bytes, holders } = await store.report();
const megabytes = (count) => `${(count / 1e6).toFixed(1)} MB`;
const whole = holders.find(({ name }) => name === 'audit').bytes;
console.log(`${messages.stored} messages of ${megabytes(whole)} are stored in ${megabytes(bytes.stored)}.`);
console.log(`Drained: ${await archiveAndPurge()}.`);

// Accounting asks for an invoice again, after it has left the database.
const { id } = sent.get(DISPUTED);
const [{ archive }] = await store.archive.locate(id);
await store.archive.restore(archive, { id, subscription: 'accounting', force: true });
await untilHandled();
const again = handled.accounting.find(({ restoredFrom }) => restoredFrom === id);
console.log(
  `Document ${again.number} was restored from "${archive}", with its scan ${isIntact(again) ? 'intact' : 'damaged'}.`,
);
console.log(`Drained: ${await archiveAndPurge()}.`);

const verified = await store.archive.verify(archive);
console.log(`The archive has ${verified.messages} messages, and ${verified.problems.length} problems.`);
await store.close(); // stops the workers too
