import type { Role } from '../../admin/daemon-role.js';
import type { Report } from '../../admin/report.js';
import type { Alarm } from '../../admin/verdict.js';
import { shellWord } from '../../core/shell.js';
import { SECOND } from '../../core/time.js';

/** An owner renews its lease of 16 s every 4 s, so with less than this left it has missed a renewal. */
const LEASE_RUNNING_OUT = 7 * SECOND;

export type CollectorState = 'running' | 'starting' | 'paused' | 'late' | 'stalled' | 'cut off' | 'sealed';

export interface ShownAlarm {
  kind: Alarm['kind'] | 'database' | 'late';
  message: string;
  command?: string;
  /** The holder that it is about, if there is one. */
  holder?: string | undefined;
}

const CUT_OFF: ShownAlarm = {
  kind: 'database',
  message:
    'The database answers reads, but this daemon cannot write to it, so it collects nothing. See whether the database is read-only, locked or full. The log of the daemon has the error.',
};

const LATE: ShownAlarm = {
  kind: 'late',
  message:
    'No daemon has renewed the lease on time. If its owner has stopped, another takes over within 16 seconds. If this lasts, see whether the database takes writes.',
};

/** The heartbeat is allowed two ticks and more, so the role and the lease are the first to show trouble. */
function stateOf({ collector, movedTo, owner, time }: Report, role: Role): CollectorState {
  if (movedTo !== undefined) return 'sealed';
  if (role === 'cut off') return 'cut off';
  const hasRun = collector.lastPassAt !== undefined;
  // The report can be a moment older than the role.
  if (!owner && (!hasRun || role === 'owner')) return 'starting';
  if (!owner || Date.parse(owner.expiresAt) - Date.parse(time) < LEASE_RUNNING_OUT) return 'late';
  if (collector.problem === undefined) return collector.paused ? 'paused' : 'running';
  return hasRun ? 'stalled' : 'starting';
}

/** What a daemon says of collecting. Unlike a report, it knows that a daemon runs, and never advises starting one. */
export function judgeCollector(report: Report, role: Role): { state: CollectorState; alarms: ShownAlarm[] } {
  const hasFailed = report.runs.some(({ job, error }) => error && (job === 'rollup' || job === 'purge'));
  const found = stateOf(report, role);
  const state = found === 'starting' && hasFailed ? 'stalled' : found;
  const stopped = report.holders.filter(({ stoppedSince }) => stoppedSince !== undefined);
  const others = report.alarms
    .filter(({ kind }) => kind !== 'stalled')
    .map((alarm) => ({
      ...alarm,
      holder: stopped.find(({ name }) => alarm.command === `subscriptions ${shellWord(name)}`)?.name,
    }));
  const owner = report.owner ? `the daemon ${report.owner.engineId}` : 'this daemon';
  const first: Partial<Record<CollectorState, ShownAlarm>> = {
    'cut off': CUT_OFF,
    late: LATE,
    stalled: { kind: 'stalled', message: `${report.collector.problem ?? ''} See the log of ${owner}.` },
  };
  return { state, alarms: first[state] ? [first[state], ...others] : others };
}
