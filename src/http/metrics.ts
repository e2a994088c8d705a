import type { Role } from '../admin/daemon-role.js';
import type { Report } from '../admin/report.js';
import { sumOf } from '../core/collections.js';
import { SET_ASIDE } from '../store/holders.js';

/** Holds can have any number of names, and each would be a series for ever. */
const MOST_HOLDERS = 200;

type Series = [labels: Record<string, string>, value: number | undefined][];

type Metric = [name: string, help: string, series: Series];

/** The metrics of one store, and the labels that all its series get. */
export type LabelledMetrics = [labels: Record<string, string>, Metric[]];

const seconds = (time: string | undefined) => (time === undefined ? undefined : Date.parse(time) / 1000);

/** A name that ends in _total is a counter. */
function storeMetrics(report: Report): Metric[] {
  const { messages, bytes, purged, pipeline, collector, lastCheck, deadRows } = report;
  const blocker = deadRows?.keptBy;
  const isBlocked = report.alarms.some(({ kind }) => kind === 'dead-rows');
  const one = (value: number | undefined): Series => [[{}, value]];
  // Any number of retentions can be larger than the holder that the verdict names.
  const isBlamed = ({ name, kind }: Report['holders'][number]) =>
    name === report.blame?.holder && kind === report.blame.kind;
  const isShown = (holder: Report['holders'][number], rank: number) =>
    rank < MOST_HOLDERS || isBlamed(holder);
  const holders = report.holders.filter(isShown);
  const byHolder = (valueOf: (holder: Report['holders'][number]) => number | undefined): Series =>
    holders.map((holder) => [{ holder: holder.name, kind: holder.kind }, valueOf(holder)]);
  // Those that have stopped come first, however little they keep.
  const subscriptions = report.holders
    .filter(({ kind }) => kind === 'subscription')
    .sort((a, b) => Number(b.stoppedSince !== undefined) - Number(a.stoppedSince !== undefined))
    .filter(isShown);
  const bySubscription: typeof byHolder = (valueOf) =>
    subscriptions.map((holder) => [{ holder: holder.name }, valueOf(holder)]);
  const byArchive = (valueOf: (archive: Report['archives'][number]) => number | undefined): Series =>
    report.archives.map((archive) => [{ archive: archive.name }, valueOf(archive)]);
  const stages = {
    arrivals: pipeline.arrivals,
    log_1: pipeline.log1,
    log_2: pipeline.log2,
    totals: pipeline.totals,
    zero_sum: pipeline.zeroSum,
  };
  return [
    ['stored_messages', 'Messages in the store.', one(messages.stored)],
    ['stored_bytes', 'Bytes of the messages in the store.', one(bytes.stored)],
    ['collectable_messages', 'Messages that nothing holds.', one(messages.collectable)],
    ['collectable_bytes', 'Bytes of the messages that nothing holds.', one(bytes.collectable)],
    ['purged_messages_total', 'Messages ever deleted, by any collector.', one(purged.messages)],
    ['purged_bytes_total', 'Bytes ever deleted, by any collector.', one(purged.bytes)],
    [
      'unwanted_messages_total',
      "Messages ever published that no subscription's filter wanted.",
      one(report.unwanted.messages),
    ],
    ['tracked_messages', 'Messages whose story is kept.', one(report.tracking.messages)],
    ['tracking_bytes', 'About how many bytes those stories take.', one(report.tracking.bytes)],
    ['file_bytes', 'Bytes that the store takes on disk.', one(report.disk.fileBytes)],
    ['inbox_rows', 'Rows sent from SQL that wait to be moved.', one(report.broker.inbox)],
    ['rejected_rows', 'Rows of the inbox that could not be sent.', one(report.broker.rejected)],
    [
      'set_aside_messages',
      'Messages whose subscription was removed while they were on their way.',
      one(report.holders.find(({ name }) => name === SET_ASIDE)?.messages ?? 0),
    ],
    ['reclaimable_bytes', 'About what compact would give back.', one(report.disk.reclaimableBytes)],
    ['dead_rows', 'Deleted rows that vacuum has not yet removed.', one(deadRows?.count)],
    [
      'vacuum_blocker_age_seconds',
      'How long a transaction, a standby or a replication slot has kept vacuum from removing dead rows.',
      blocker?.ageMs === undefined
        ? []
        : [[{ kind: blocker.kind, name: blocker.name }, blocker.ageMs / 1000]],
    ],
    [
      'vacuum_blocked',
      '1 while many dead rows have been kept for long. The label says by what.',
      [[{ blocker: blocker && isBlocked ? blocker.description : '' }, Number(isBlocked)]],
    ],
    [
      'collector_paused',
      '1 while a replica or flow control holds the collector back.',
      one(Number(collector.paused !== undefined)),
    ],
    [
      'pipeline_depth',
      'Entries at each stage of the collector.',
      Object.entries(stages).map(([stage, depth]) => [{ stage }, depth]),
    ],
    ['holder_messages', 'Messages that a holder keeps.', byHolder((holder) => holder.messages)],
    ['holder_bytes', 'Bytes that a holder keeps.', byHolder((holder) => holder.bytes)],
    [
      'holder_exclusive_bytes',
      'Bytes that only this holder keeps, as last sampled.',
      byHolder((holder) => holder.exclusiveBytes),
    ],
    [
      'holder_oldest_timestamp_seconds',
      "When a holder's oldest message was published.",
      byHolder((holder) => seconds(holder.oldestAt)),
    ],
    [
      'holder_expired_total',
      "A holder's references that expiry has released.",
      byHolder((holder) => holder.expired),
    ],
    [
      'subscription_stopped',
      '1 while a subscription has work and has stopped taking it.',
      bySubscription(({ stoppedSince }) => Number(stoppedSince !== undefined)),
    ],
    [
      'subscription_paused',
      '1 while a subscription is paused.',
      bySubscription(({ paused }) => Number(paused)),
    ],
    [
      'subscription_last_acknowledged_timestamp_seconds',
      'When a subscription last acknowledged a stored message.',
      bySubscription(({ lastAcknowledgedAt }) => seconds(lastAcknowledgedAt)),
    ],
    [
      'archive_failing',
      "1 if an archive's last run failed.",
      byArchive(({ failure }) => Number(failure !== undefined)),
    ],
    [
      'archive_behind',
      '1 if a message has waited for an archive for over half an hour.',
      byArchive(({ behind }) => Number(behind)),
    ],
    [
      'archive_damaged_segments',
      "An archive's segments that were found damaged or missing.",
      byArchive(({ damagedSegments }) => damagedSegments),
    ],
    [
      'archive_waiting_messages',
      'Messages that an archive has yet to write.',
      byArchive(({ waiting }) => waiting.messages),
    ],
    [
      'archive_waiting_bytes',
      'Bytes that an archive has yet to write.',
      byArchive(({ waiting }) => waiting.bytes),
    ],
    ['archive_segments', "Segments in an archive's folder.", byArchive(({ archived }) => archived.segments)],
    ['archive_messages', "Messages in an archive's folder.", byArchive(({ archived }) => archived.messages)],
    [
      'archive_bytes',
      'Bytes of those messages, before compression.',
      byArchive(({ archived }) => archived.bytes),
    ],
    [
      'archive_last_sealed_timestamp_seconds',
      'When an archive last wrote a segment.',
      byArchive(({ lastSealedAt }) => seconds(lastSealedAt)),
    ],
    [
      'suspended_deliveries',
      'Deliveries that ran out of attempts.',
      one(sumOf(report.holders, (holder) => holder.suspended ?? 0)),
    ],
    [
      'collector_stalled',
      '1 if no pass has succeeded lately, for the schedule.',
      one(Number(collector.problem !== undefined)),
    ],
    [
      'failing_jobs',
      'Jobs other than rollup and purge whose last run failed.',
      one(report.alarms.filter(({ kind }) => kind === 'failing').length),
    ],
    ['last_pass_timestamp_seconds', 'When a pass last succeeded.', one(seconds(collector.lastPassAt))],
    ['check_findings', 'Damage that the last check found.', one(lastCheck?.findings)],
    ['last_check_timestamp_seconds', 'When the last check ended.', one(seconds(lastCheck?.at))],
  ];
}

const OUTCOMES = ['succeeded', 'failed'] as const;

export const METRICS_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

/** The metrics of any number of stores as one page, each store's with its own labels. */
export async function renderMetrics(stores: LabelledMetrics[]): Promise<string> {
  // Loaded only now, since it would add a tenth to the start of every program.
  const { Counter, Gauge, Registry } = await import('prom-client');
  const registry = new Registry();
  const made = new Map<string, { inc(labels: Record<string, string>, value: number): void }>();
  for (const [common, metrics] of stores) {
    for (const [suffix, help, series] of metrics) {
      for (const [own, value] of series) {
        if (value === undefined) continue;
        const labels = { ...common, ...own };
        let metric = made.get(suffix);
        if (!metric) {
          const settings = {
            name: `spoolgc_${suffix}`,
            help,
            labelNames: Object.keys(labels),
            registers: [registry],
          };
          made.set(
            suffix,
            (metric = suffix.endsWith('_total') ? new Counter(settings) : new Gauge(settings)),
          );
        }
        metric.inc(labels, Math.max(0, value));
      }
    }
  }
  return registry.metrics();
}

/** Counts one daemon's job runs, and sets them beside the figures of a report. */
export class Metrics {
  private readonly jobs = new Map<string, { succeeded: number; failed: number; seconds: number }>();

  countRun(name: string, result: { durationMs: number } | undefined): void {
    const job = this.jobs.get(name) ?? { succeeded: 0, failed: 0, seconds: 0 };
    job[result ? 'succeeded' : 'failed']++;
    job.seconds += (result?.durationMs ?? 0) / 1000;
    this.jobs.set(name, job);
  }

  render(role: Role, report: Report | undefined, databaseAnswers = report !== undefined): Promise<string> {
    return renderMetrics([[{}, this.collect(role, report, databaseAnswers)]]);
  }

  /** Without a report the store's series are left out, so that none looks like a healthy zero. */
  collect(role: Role, report: Report | undefined, databaseAnswers: boolean): Metric[] {
    const jobs = [...this.jobs];
    return [
      // Not labelled "job", which Prometheus uses for the scrape's own.
      [
        'job_runs_total',
        "Runs of this daemon's jobs.",
        jobs.flatMap(([name, job]) =>
          OUTCOMES.map((outcome): Series[number] => [{ name, outcome }, job[outcome] || undefined]),
        ),
      ],
      [
        'job_seconds_total',
        "Time spent in this daemon's jobs that succeeded.",
        jobs.map(([name, { seconds }]) => [{ name }, seconds]),
      ],
      ['database_up', '1 if the database answered for this scrape.', [[{}, Number(databaseAnswers)]]],
      [
        'report_up',
        "1 if the store's figures could be read for this scrape.",
        [[{}, Number(report !== undefined)]],
      ],
      ['owner', '1 if this daemon runs the jobs.', [[{}, Number(role === 'owner')]]],
      ...(report ? storeMetrics(report) : []),
    ];
  }
}
