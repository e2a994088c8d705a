import { readArchives, type ArchiveInfo } from '../archive/list.js';
import { readBrokerCounts, type BrokerCounts } from '../broker/status.js';
import { readDepths, type Depths } from '../collector/depths.js';
import { countCollectable } from '../collector/dry-run.js';
import { binlogBytesFor } from '../collector/manual-purge.js';
import { checkFields, checkFlag } from '../core/arguments.js';
import { sumOf } from '../core/collections.js';
import { isoTime } from '../core/time.js';
import type { DeadRows, Disk } from '../db/maintenance.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { readMovedTo } from '../store/status.js';
import { EVER_PURGED, EVER_UNWANTED, readUsage, STORIES, WHOLE_STORE } from '../store/usage.js';
import type { Blame } from './blame.js';
import { LAST_CHECK } from './check/findings.js';
import { readDisk } from './disk.js';
import { fitStore } from './fit-sample.js';
import { readCollectorHealth, type CollectorHealth } from './health.js';
import { figuresOf, readHolderReports, type Figures, type HolderReport } from './holder-figures.js';
import { readLastRuns, type JobRun } from './job-runs.js';
import { readOwner, type Owner } from './owner.js';
import { SAMPLE, sampleWithin, takeSample, type Sample } from './sample.js';
import { alarmsOf, verdictOf, type Alarm } from './verdict.js';

/** A store of up to this many messages and references is always scanned. */
const SMALL_STORE = { messages: 10_000, references: 30_000 };
/** Without `exact`, counting stops at this many rows of a table of the collector. */
export const MOST_ROWS_COUNTED = 10_000;
/** And netting stops at this many messages, which take about half a second. */
const MOST_NETTED = 100_000;

export interface Amounts {
  stored: number;
  held: number;
  collectable: number;
}

export interface Report {
  /** Who or what takes the room. It ends with `command`, if there is one. */
  verdict: string;
  /** The words after `spoolgc` of the command that the verdict suggests. */
  command?: string | undefined;
  /** The holder that is most to blame for what is held. Its figures are never sampled. */
  blame?: Blame | undefined;
  alarms: Alarm[];
  time: string;
  /** True if the store was scanned for this report. */
  exact: boolean;
  /** When the figures that need a scan were taken. Undefined, with those figures, if they never were. */
  scannedAt?: string | undefined;
  /** Figures that are at least what they say, since counting on would have taken long. */
  lowerBounds: ('collectable' | Exclude<keyof Depths, 'activeLog'>)[];
  messages: Amounts;
  bytes: Amounts & { savedByStoringOnce: number };
  /** Since the store was made. */
  purged: { messages: number; bytes: number };
  /** Published since the store was made and never stored, since no subscription's filter wanted them. */
  unwanted: { messages: number; bytes: number };
  /** The stories of tracked messages, and about how many bytes they take. */
  tracking: { messages: number; bytes: number };
  /** By bytes, most first. */
  holders: HolderReport[];
  archives: ArchiveInfo[];
  topics?: (Figures & { name: string })[] | undefined;
  /** How many messages have 0, 1, 2, ... references. */
  referenceCounts?: { references: number; messages: number }[] | undefined;
  pipeline: Depths;
  broker: BrokerCounts;
  /** `binlogBytes` is what purging now would write to a binary log that copies deleted bodies. */
  disk: Disk & { binlogBytes?: number };
  /** On PostgreSQL: the rows that wait for vacuum, and what keeps it from removing them. */
  deadRows?: DeadRows | undefined;
  /** Set if the store is sealed. */
  movedTo?: string | undefined;
  collector: CollectorHealth;
  owner?: Owner | undefined;
  lastCheck?: { at: string; findings: number; kinds: string[] } | undefined;
  /** The last run of each job. */
  runs: JobRun[];
}

export interface ReportOptions {
  /** Scan the store now, however large it is. */
  exact?: boolean;
}

function* readReport(tx: Transaction, scanned: Sample | undefined): Steps<Report> {
  const now = yield* readClock(tx);
  const { usage } = yield* readUsage(tx);
  const referenced = (figure: 'messages' | 'bytes') =>
    sumOf(usage.byHolder, ([id, held]) => (id > WHOLE_STORE ? held[figure] : 0));
  const isSmall =
    usage.of(WHOLE_STORE).messages <= SMALL_STORE.messages &&
    referenced('messages') <= SMALL_STORE.references;
  // Even after a scan: a purge may have emptied the store since, and what it deleted would look leaked.
  const current = isSmall ? yield* sampleWithin(tx) : scanned;
  const latest = current ? { value: current, at: now } : yield* SAMPLE.read(tx);

  const free = yield* countCollectable(tx, (examined) => !scanned && examined >= MOST_NETTED);
  const { depths, capped } = yield* readDepths(tx, scanned ? undefined : MOST_ROWS_COUNTED);
  const amounts = (figure: 'messages' | 'bytes') => {
    const stored = current
      ? sumOf(current.topics, ([, count]) => count[figure]) +
        (figure === 'bytes' ? current.bytesOfNoTopic : 0)
      : usage.of(WHOLE_STORE)[figure];
    // Where netting stopped short, whatever exceeds all that the holders keep is free as well.
    const collectable = free.isPartial ? Math.max(free[figure], stored - referenced(figure)) : free[figure];
    return { stored, held: Math.max(0, stored - collectable), collectable };
  };
  const { holders, blame } = yield* readHolderReports(tx, {
    now,
    usage,
    sample: latest?.value,
    isCurrent: current !== undefined,
    isExact: scanned !== undefined,
    heldBytes: amounts('bytes').held,
  });
  const deliveries = (figure: 'messages' | 'suspended') =>
    sumOf(holders, (holder) => (holder.kind === 'subscription' ? (holder[figure] ?? 0) : 0));
  const sample =
    current ??
    (latest &&
      fitStore(latest.value, usage.of(WHOLE_STORE), {
        messages: deliveries('messages'),
        suspended: deliveries('suspended'),
      }));
  const sampledTotals = capped.includes('totals') ? sample?.totals : undefined;
  const check = yield* LAST_CHECK.read(tx);
  const ever = (id: number) => ({ messages: usage.of(id).messages, bytes: usage.of(id).bytes });

  const facts: Omit<Report, 'verdict' | 'alarms'> = {
    time: isoTime(now),
    exact: current !== undefined,
    scannedAt: latest && isoTime(latest.at),
    lowerBounds: [
      ...(free.isPartial ? ['collectable' as const] : []),
      ...capped.filter((stage) => stage !== 'totals' || sampledTotals === undefined),
    ],
    messages: amounts('messages'),
    bytes: {
      ...amounts('bytes'),
      savedByStoringOnce: Math.max(0, sumOf(holders, (holder) => holder.bytes) - amounts('bytes').held),
    },
    purged: ever(EVER_PURGED),
    unwanted: ever(EVER_UNWANTED),
    tracking: ever(STORIES),
    blame,
    holders,
    archives: yield* readArchives(tx, usage),
    topics: sample?.topics.map(([name, count]) => ({ name, ...figuresOf(count) })),
    referenceCounts: sample?.byReferences.map(([references, count]) => ({ references, messages: count })),
    pipeline: { ...depths, totals: Math.max(depths.totals, sampledTotals ?? 0) },
    disk: { ...(yield* readDisk(tx, usage)), ...binlogBytesFor(tx.db, free) },
    deadRows: tx.db.maintenance.readDeadRows && (yield* tx.db.maintenance.readDeadRows(tx)),
    movedTo: yield* readMovedTo(tx),
    broker: yield* readBrokerCounts(tx),
    collector: yield* readCollectorHealth(tx),
    owner: yield* readOwner(tx),
    lastCheck: check && { at: isoTime(check.at), ...check.value },
    runs: yield* readLastRuns(tx),
  };
  return { ...verdictOf(facts), alarms: alarmsOf(facts), ...facts };
}

/** Once the bookkeeping is done it only reads, and takes no lock. */
export async function report({ db, bookkeeping }: Context, options: ReportOptions = {}): Promise<Report> {
  const exact = checkFlag(checkFields(options, 'The options', ['exact']).exact, 'exact');
  await bookkeeping.tryCatchUp();
  const scanned = exact ? await takeSample(db) : undefined;
  return db.snapshot((tx) => readReport(tx, scanned));
}
