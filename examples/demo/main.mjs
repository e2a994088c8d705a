// npm run demo [-- FOLDER]: a folder's files go through a temporary store, from publishing to collection.
import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import prettyBytes from 'pretty-bytes';
import { openStore } from 'spoolgc';
import { daemonRuns } from './daemon.mjs';
import { readFolder } from './files.mjs';

const DEPENDENCIES = fileURLToPath(new URL('../../node_modules', import.meta.url));
const SUBSCRIBERS = ['indexer', 'scanner', 'backup'];

const count = (number) => number.toLocaleString('en-US');
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
const amount = (messages, bytes) => `${counted(messages, 'message')} (${prettyBytes(bytes)})`;
const step = (title) => console.log(`\n${title}`);
const say = (line) => console.log(`   ${line}`);

async function showStore(store) {
  const { messages, bytes, holders, pipeline } = await store.report();
  const holding = holders.filter((holder) => holder.messages > 0).map(({ name }) => name);
  const { log1, log2, totals, zeroSum } = pipeline;
  say(`  stored      ${amount(messages.stored, bytes.stored)}`);
  say(`  held by     ${holding.join(', ') || 'nobody'}`);
  say(`  collector   logs ${count(log1 + log2)} > totals ${count(totals)} > zero-sum ${count(zeroSum)}`);
}

async function consume(store, subscriber, files) {
  const originals = new Map(files.map(({ name, body }) => [name, body]));
  const deliveries = await store.receive(subscriber, { max: files.length, lease: '1h' });
  for (const delivery of deliveries) {
    const { path } = delivery.properties;
    if (!originals.get(path).equals(await delivery.bytes())) throw new Error(`${path} came back changed.`);
  }
  const { acknowledged } = await store.ack(deliveries);
  say(`${subscriber} read ${counted(acknowledged, 'file')}, found every byte intact, and acknowledged.`);
}

/** Tells what the daemon does, until `isDone` holds after one of its purges. */
async function watchDaemon(address, isDone) {
  for await (const { job, durationMs, folded, nominated, messages, bytes } of daemonRuns(address)) {
    const tell = (what) => say(`${job.padEnd(6)} ${what}, in a run of ${count(durationMs)} ms.`);
    if (folded) tell(`folded ${counted(folded, 'change')} of count from the logs into the totals`);
    if (nominated) tell(`moved ${counted(nominated, 'total')} of zero to zero-sum`);
    if (job !== 'purge') continue;
    tell(
      messages ? `found no reference left and deleted ${amount(messages, bytes)}` : 'had nothing to delete',
    );
    if (await isDone()) return;
  }
}

async function takeFiles(folder) {
  const { files, bytes, skipped, capped } = await readFolder(folder).catch((error) => {
    throw new Error(`${JSON.stringify(folder)} cannot be read as a folder (${error.code}). Check the path.`);
  });
  const taken = `${capped ? 'the first ' : ''}${counted(files.length, 'file')} (${prettyBytes(bytes)})`;
  console.log(`Took ${taken} of ${JSON.stringify(folder)}${capped ? ', to keep the demo short' : ''}.`);
  const reasons = [...skipped].map(([reason, number]) => `${reason}: ${count(number)}`);
  if (reasons.length > 0) console.log(`Left out ${reasons.join('; ')}.`);
  if (files.length === 0) throw new Error('There is no file to publish. Name another folder.');
  return files;
}

async function demonstrate(store, files) {
  step(`1. Publish them to three subscribers: ${SUBSCRIBERS.join(', ')}`);
  for (const name of SUBSCRIBERS) await store.subscribe(name, { topic: 'files' });
  await store.publishMany(
    'files',
    files.map(({ name, body }) => ({ body, properties: { path: name } })),
  );
  say('Each file is stored once, with three references to it.');
  if ((await store.report()).pipeline.zeroSum > 0)
    say('A file uploaded in pieces is also nominated in zero-sum; its references keep it.');
  await showStore(store);

  step('2. Two subscribers finish');
  await consume(store, 'indexer', files);
  await consume(store, 'scanner', files);
  await showStore(store);

  step('3. `spoolgc daemon` runs, and deletes nothing that backup still needs');
  await watchDaemon(store.name, () => true);
  await showStore(store);

  step('4. The third subscriber finishes');
  await consume(store, 'backup', files);
  await showStore(store);

  step('5. `spoolgc daemon` runs again, and takes it all');
  await watchDaemon(store.name, async () => (await store.report()).messages.stored === 0);
  await showStore(store);

  step('Nothing is left. To try a store of your own: npx spoolgc init');
}

function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'spoolgc-demo-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  for (const signal of ['SIGINT', 'SIGTERM'])
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  return folder;
}

// A reader such as `head` may leave early.
process.stdout.on('error', () => process.exit(1));

try {
  const [named, ...others] = process.argv.slice(2);
  if (others.length > 0) throw new Error('Name one folder at most: npm run demo -- FOLDER');
  // npm runs scripts in the package's folder, and keeps the user's in INIT_CWD.
  const files = await takeFiles(
    named === undefined ? DEPENDENCIES : resolve(process.env.INIT_CWD ?? '', named),
  );
  const store = await openStore(join(temporaryFolder(), 'demo.db'), { migrate: true });
  await demonstrate(store, files).finally(() => store.close());
} catch (error) {
  console.error(`demo: ${error.message}`);
  process.exitCode = 1;
}
