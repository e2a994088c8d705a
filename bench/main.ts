import { cpus, totalmem } from 'node:os';
import { parseArgs } from 'node:util';
import { archive, archiveFind, archiveLarge } from './scenarios/archive.js';
import { broker } from './scenarios/broker.js';
import { backlog, dense, idle, scattered } from './scenarios/collect.js';
import { smallCycle, wideCycle } from './scenarios/cycle.js';
import { largeBody, receive } from './scenarios/delivery.js';
import { growth } from './scenarios/growth.js';
import { httpBatches, httpLarge, httpPolls } from './scenarios/http.js';
import { idleWorkers } from './scenarios/idle-workers.js';
import { manyStores } from './scenarios/many-stores.js';
import { inspect } from './scenarios/inspect.js';
import { distantOutbox, outbox } from './scenarios/outbox.js';
import { postgresCycles } from './scenarios/postgres-cycle.js';
import { besideSnapshot, levelSizes } from './scenarios/postgres-steady.js';
import { reliability } from './scenarios/reliability.js';
import { roundTrips } from './scenarios/round-trips.js';
import { routing } from './scenarios/routing.js';
import { search } from './scenarios/search.js';
import { sharing } from './scenarios/sharing.js';
import { singlePurge } from './scenarios/single-purge.js';
import { steady } from './scenarios/steady.js';
import { trace, tracking } from './scenarios/tracking.js';
import { stopMariaDb, type Engine } from './support/beds.js';
import { number, timed } from './support/measure.js';
import { stopPostgres } from './support/postgres-bed.js';
import { isRehearsal } from './support/rehearsal.js';
import type { Scenario } from './support/scenario.js';

const onEachEngine = (name: string, scenario: (engine: Engine) => Scenario) => ({
  [name]: scenario('MariaDB'),
  [`${name}-postgres`]: scenario('PostgreSQL'),
  [`${name}-sqlite`]: scenario('SQLite'),
});

const SCENARIOS: Record<string, Scenario> = {
  'single-purge': singlePurge,
  'round-trips': roundTrips,
  outbox: outbox('MariaDB'),
  'outbox-sqlite': outbox('SQLite'),
  'outbox-1ms': distantOutbox,
  'idle-workers': idleWorkers('MariaDB'),
  'idle-workers-sqlite': idleWorkers('SQLite'),
  // Early, since it is bound by this process, which the large scenarios leave with a large heap.
  reliability,
  dense: dense('MariaDB'),
  scattered: scattered('MariaDB'),
  idle,
  backlog,
  inspect: inspect('MariaDB'),
  ...onEachEngine('search', search),
  'wide-cycle': wideCycle,
  'small-cycle': smallCycle,
  steady,
  broker,
  receive: receive('MariaDB'),
  'large-body': largeBody('MariaDB'),
  ...onEachEngine('routing', routing),
  ...postgresCycles,
  'idle-workers-postgres': idleWorkers('PostgreSQL'),
  'dense-postgres': dense('PostgreSQL'),
  'scattered-postgres': scattered('PostgreSQL'),
  'snapshot-postgres': besideSnapshot,
  'sizes-postgres': levelSizes,
  ...onEachEngine('tracking', tracking),
  ...onEachEngine('trace', trace),
  ...onEachEngine('sharing', sharing),
  ...onEachEngine('archive', archive),
  ...onEachEngine('archive-large', archiveLarge),
  'archive-find': archiveFind,
  ...onEachEngine('http-batches', httpBatches),
  ...onEachEngine('http-large', httpLarge),
  'http-polls': httpPolls,
  'many-stores': manyStores,
  'dense-sqlite': dense('SQLite'),
  'scattered-sqlite': scattered('SQLite'),
  'inspect-sqlite': inspect('SQLite'),
  'receive-sqlite': receive('SQLite'),
  'large-body-sqlite': largeBody('SQLite'),
  growth,
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    runs: { type: 'string', default: isRehearsal ? '1' : '3' },
    scale: { type: 'string', default: isRehearsal ? '0.001' : '1' },
    'no-outsiders': { type: 'boolean', default: isRehearsal },
    rehearse: { type: 'boolean' },
  },
});
const [runs, scale] = [Number(values.runs), Number(values.scale)];
if (positionals.some((name) => !(name in SCENARIOS)) || !(runs >= 1) || !(scale > 0)) {
  console.error('Usage: npm run bench -- [SCENARIO...] [--runs 3] [--scale 1] [--no-outsiders] [--rehearse]');
  console.error(`Scenarios: ${Object.keys(SCENARIOS).join(', ')}`);
  process.exit(2);
}

// Exiting removes the servers and their files.
process.setMaxListeners(0);
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
console.log(
  `${cpus().length} cores (${process.arch}), ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.versions.node}`,
);
console.log(
  `Medians of ${runs} runs, with the least and the most.${scale === 1 ? '' : ' Targets are for --scale 1.'}`,
);
const settings = {
  runs,
  outsiders: !values['no-outsiders'],
  scaled: (full) => Math.max(1, Math.round(full * scale)),
};
// A rehearsal of everything takes each scenario on one engine.
const isRepeat = (name: string) => /-(postgres|sqlite)$/.test(name) && name.replace(/-\w+$/, '') in SCENARIOS;
const all = Object.keys(SCENARIOS).filter((name) => !isRehearsal || !isRepeat(name));
for (const name of positionals.length > 0 ? positionals : all) {
  const ms = await timed(() => SCENARIOS[name](settings));
  console.log(`  (${name} took ${number(ms / 1000)} s)`);
}
await Promise.all([stopMariaDb(), stopPostgres()]);
