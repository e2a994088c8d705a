import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore, type Store } from 'spoolgc';
import { leftoverRows } from '../support/leftovers.js';
import { scratchFolder } from '../support/scratch.js';
import { waitFor } from '../support/wait.js';
import { activate, isInboxEmpty, readEffects } from './activation.js';
import { HURRY_FILE, RETENTION, SUBSCRIPTIONS } from './constants.mjs';
import { isIntact } from './digest.mjs';
import { seeded } from './random.mjs';
import { neverReplayed, outOfOrder } from './sequence.js';
import { STAGES, type Fault, type Stage } from './stages.js';
import { startTroupe, type Actor } from './troupe.js';

const PUBLISHERS = ['publisher', 'sender', 'http-publisher'];
const ROLES = [...PUBLISHERS, 'worker', 'receiver', 'http-consumer', 'daemon', 'purger'];
const ARCHIVE = 'vault';
/** How long an upload whose publisher was killed is kept. */
const UPLOAD_HOLD = 60_000;
const DRAIN = { timeout: 2 * UPLOAD_HOLD, interval: 250 };
/** The ledger has each of these once every process is at work. */
const SIGNS_OF_LIFE = [
  'delivered',
  'sent',
  'settled',
  'forwarding',
  'posted',
  'relayed',
  'hung-up',
  'called',
  'queued',
  'batch',
  'nominated',
];
/** After one of these the run has failed, and a backlog may never go. */
const SIGN_OF_FAILURE = /^(surprise|lost|damaged|unretained) /m;
const TERMS = { lease: '2s', retry: { attempts: 1_000_000, delay: '20ms', maxDelay: '200ms' } } as const;

function processFaults(): Record<string, Fault> {
  const pick = (random, actors: Actor[], role: string): Actor =>
    random.oneOf(actors.filter((actor) => actor.role === role));
  const freeze = async (random, { child }: Actor) => {
    child.kill('SIGSTOP');
    // Now and then for longer than a lease.
    await sleep(random.below(12) === 0 ? 2_500 : random.below(300));
    child.kill('SIGCONT');
  };
  return Object.fromEntries(
    ROLES.flatMap((role) => [
      [`${role} killed`, { weight: 5, cause: (random, actors) => pick(random, actors, role).kill() }],
      [
        `${role} frozen`,
        { weight: 6, cause: (random, actors) => freeze(random, pick(random, actors, role)) },
      ],
    ]),
  );
}

/** Each kind once, and then by weight up to `count`. Returns how many there were of each. */
async function causeFaults(stage: Stage, actors: Actor[], count: number | undefined, seed: number) {
  const random = seeded(seed);
  const faults = { ...processFaults(), ...stage.faults };
  const kinds = Object.keys(faults);
  const byWeight = kinds.flatMap((kind) => Array(faults[kind].weight).fill(kind));
  const caused = Object.fromEntries(kinds.map((kind) => [kind, 0]));
  for (let done = 0; done < (count ?? kinds.length);) {
    const kind = kinds[done] ?? random.oneOf(byWeight);
    await sleep(random.below(200));
    if ((await faults[kind].cause(random, actors)) === false) continue;
    caused[kind]++;
    done++;
  }
  return caused;
}

function readLines(dir: string) {
  return readFileSync(join(dir, 'ledger'), 'utf8')
    .split('\n')
    .map((line) => line.split(' '));
}

function readLedger(dir: string) {
  const lines = readLines(dir);
  return (word: string) => lines.filter(([first]) => first === word).map((line) => line.slice(1));
}

const hasFailed = (dir: string) => SIGN_OF_FAILURE.test(readFileSync(join(dir, 'ledger'), 'utf8'));

/** Reads every message from the folder, and says which are there whole. */
async function auditArchive(store: Store) {
  const [whole, damaged, marks] = [new Set<string>(), [] as string[], new Set<unknown>()];
  for await (const { message } of (await store.archive.open(ARCHIVE)).find()) {
    if (await isIntact(message)) whole.add(message.id);
    else damaged.push(message.id);
    marks.add(message.properties.mark);
  }
  const { segments, problems } = await store.archive.verify(ARCHIVE);
  return { whole, damaged, marks, segments, problems };
}

/** Moves the holds of abandoned uploads into the past. Nobody may be uploading. */
async function ageUploads({ query }: Stage) {
  for (const table of ['spoolgc_refs', 'spoolgc_deadlines'])
    await query(`UPDATE ${table} SET expires_at = expires_at - ${UPLOAD_HOLD} WHERE holder_id = 1`);
}

/** With the faults over and the publishers gone, lets the others finish, and compares the store with the ledger. */
async function audit(store: Store, stage: Stage, dir: string, isShort: boolean) {
  const backlog = async () =>
    (await store.report()).holders.filter(({ kind, messages }) => kind !== 'hold' && messages > 0);
  // The actors' proxies are in this process, so frequent reports of a large backlog would slow them.
  const polling = isShort ? DRAIN : { ...DRAIN, interval: 3_000 };
  /** A busy machine may be slow, so this gives up only once the backlog has stopped shrinking. */
  async function drain(counts: (holder) => boolean) {
    const waiting = async () =>
      (await backlog()).filter(counts).reduce((sum, { messages }) => sum + messages, 0);
    const isOver = async () => hasFailed(dir) || ((await isInboxEmpty(stage)) && (await waiting()) === 0);
    for (let before = Infinity; !(await waitFor(isOver, polling).catch(() => false));) {
      const left = await waiting();
      if (left >= before) return;
      before = left;
    }
  }
  if (isShort) await drain(({ kind }) => kind === 'subscription').then(() => ageUploads(stage));
  await drain(() => true);
  const [lines, entries] = [readLines(dir), readLedger(dir)];
  const delivered = new Set(entries('delivered').map(String));
  const released = new Set([...entries('releasing'), ...entries('lost')].map(String));
  const lostHolds = entries('lost').map(String);
  for (const [id] of entries('held').filter(([held]) => !released.has(held))) {
    if (!(await (await store.get(id))?.bytes())) lostHolds.push(id);
  }
  const stuck = await backlog();
  const { findings } = await store.check();
  if (entries('held').length > 0) await store.drop('audit', { all: true, force: true });
  await waitFor(async () => (await store.purge()).complete, DRAIN);
  await waitFor(async () => Object.keys(await leftoverRows(stage)).length === 0, { timeout: 5_000 }).catch(
    () => {},
  );

  const archive = await auditArchive(store);
  const seen = new Set(entries('seen').map(String));
  const settled = [...entries('settled'), ...entries('relayed')].map(String).sort();
  const idsByMark = new Map(entries('posted').map(([mark, id]) => [mark, id]));
  const effects = await readEffects(stage);
  const effective = new Set(effects);
  const failures = {};
  for (const [code] of entries('failure')) failures[code] = (failures[code] ?? 0) + 1;
  const owed = entries('confirmed').flatMap(([id, ...subscriptions]) =>
    subscriptions.map((name) => `${id},${name}`),
  );
  return {
    figures: {
      confirmed: entries('confirmed').length,
      deliveries: delivered.size,
      repeats: entries('delivered').length - delivered.size,
      holds: entries('held').length,
      sentInTransactions: entries('sent').length,
      settledInTransactions: entries('settled').length,
      publishedOverHttp: idsByMark.size,
      uploadsHungUp: entries('hung-up').length,
      settledOnAnotherDaemon: entries('relayed').length,
      callsCutShort: entries('cut').length,
      leasedAhead: entries('ahead').length,
      forwarded: new Set(entries('forwarding').map(String)).size,
      ordered: entries('queued').length,
      foundRetained: entries('retained').length,
      replays: entries('replayed').length,
      calls: entries('called').length,
      batches: entries('batch').length,
      falseNominations: entries('nominated').reduce((sum, [count]) => sum + Number(count), 0),
      archived: archive.whole.size,
      segments: archive.segments,
      failures,
    },
    wrongs: {
      undelivered: owed.filter((delivery) => !delivered.has(delivery)),
      damaged: entries('damaged'),
      neverForwarded: entries('forwarding').filter(([mark]) => !seen.has(mark)),
      unarchived: [...entries('confirmed'), ...entries('delivered')].filter(([id]) => !archive.whole.has(id)),
      damagedInArchive: [...archive.damaged, ...archive.problems],
      archivedThoughUndone: entries('undone').filter(([mark]) => archive.marks.has(mark)),
      deliveredThoughUndone: entries('undone').filter(([mark]) => seen.has(mark)),
      settledTwice: settled.filter((delivery, index) => delivery === settled[index - 1]),
      publishedTwice: entries('fetched').filter(([mark, id]) => (idsByMark.get(mark) ?? id) !== id),
      outOfOrder: outOfOrder(lines),
      neverReplayed: neverReplayed(lines),
      unretained: entries('unretained'),
      neverLeftInbox: entries('called').filter(([mark]) => !seen.has(mark)),
      callsWithoutEffect: entries('called').filter(([mark]) => !effective.has(mark)),
      effectsTwice: effects.filter((mark, index) => mark === effects[index - 1]),
      effectsThoughUndone: entries('undone').filter(([mark]) => effective.has(mark)),
      lostHolds,
      stuck,
      findings: [...findings, ...(await store.check()).findings],
      leftovers: Object.entries(await leftoverRows(stage)),
      surprises: [...new Set(entries('surprise').map((words) => words.join(' ')))],
    },
  };
}

/**
 * The seed fixes the faults and their order, but not where in a process each one lands. Without `faultCount` the
 * run is short: it has each kind of fault once and a small disk, and does not wait for uploads to expire.
 */
export async function torture(engine: keyof typeof STAGES, seed: number, faultCount?: number) {
  const isShort = faultCount === undefined;
  // What the kernel has accepted survives a kill, so a folder in memory hides nothing.
  const dir = mkdtempSync(join(isShort ? scratchFolder() : tmpdir(), 'spoolgc-torture-'));
  let stage: Stage | undefined;
  let store: Store | undefined;
  const crashes: string[] = [];
  let actors: Actor[] = [];
  // A signal or an uncaught error skips `finally`. The servers have exit hooks of their own.
  const exit = () => process.exit(1);
  const abandon = () => {
    for (const { child } of actors) child.kill('SIGKILL');
  };
  const removeFolder = () => rmSync(dir, { recursive: true, force: true, maxRetries: 3 });
  process.on('SIGINT', exit).on('SIGTERM', exit).on('SIGHUP', exit).on('exit', abandon);
  try {
    stage = await STAGES[engine](dir, isShort);
    // After the servers' hooks, since their files may be in it.
    process.on('exit', removeFolder);
    store = await openStore(stage.address, { migrate: true });
    for (const [name, topic] of Object.entries(SUBSCRIPTIONS))
      await store.subscribe(name, { topic, ...TERMS });
    await store.topic(RETENTION.topic, { retention: { age: RETENTION.age } });
    await activate(store, stage, engine, TERMS);
    await store.archive.create(ARCHIVE, { topic: '*', to: join(dir, 'archive') });
    writeFileSync(join(dir, 'ledger'), '');
    actors = startTroupe(stage.addresses, dir, seed, (crash) => crashes.push(crash));
    await waitFor(() => {
      const entries = readLedger(dir);
      if (crashes.length > 0) throw new Error(crashes[0]);
      return hasFailed(dir) || SIGNS_OF_LIFE.every((word) => entries(word).length > 0);
    }, DRAIN);
    const faults = await causeFaults(stage, actors, faultCount, seed);
    await Promise.all(actors.filter(({ role }) => PUBLISHERS.includes(role)).map((actor) => actor.end()));
    writeFileSync(join(dir, HURRY_FILE), '');
    if (isShort) await store.topic(RETENTION.topic, { retention: null });
    const { figures, wrongs } = await audit(store, stage, dir, isShort);
    return {
      faults,
      figures,
      wrongs: Object.fromEntries(
        Object.entries({ ...wrongs, crashes }).filter(([, found]) => found.length > 0),
      ),
    };
  } finally {
    await Promise.all(actors.map((actor) => actor.end()));
    try {
      await store?.close();
    } finally {
      await stage?.close();
      removeFolder();
      process.off('SIGINT', exit).off('SIGTERM', exit).off('SIGHUP', exit);
      process.off('exit', abandon).off('exit', removeFolder);
    }
  }
}
