import { sumOf } from '../core/collections.js';
import { MINUTE } from '../core/time.js';
import { counted, formatDuration, formatSize } from '../core/units.js';
import type { VacuumBlocker } from '../db/maintenance.js';
import { SET_ASIDE } from '../store/holders.js';
import type { Report } from './report.js';

export interface Alarm {
  kind:
    | 'moved'
    | 'stalled'
    | 'paused'
    | 'failing'
    | 'damage'
    | 'suspended'
    | 'rejected'
    | 'set-aside'
    | 'dead-rows';
  message: string;
  /** The words after `spoolgc` of the command to run next. */
  command: string;
}

type Facts = Omit<Report, 'verdict' | 'alarms'>;

/** Fewer dead rows cost little, and a shorter wait is that of an ordinary backup or report. */
const TOO_MANY_DEAD = { count: 100_000, ageMs: 15 * MINUTE };

export function blockerInWords({ description, ageMs, transactions, remedy }: VacuumBlocker): string {
  const span = ageMs === undefined ? counted(transactions, 'transaction') : formatDuration(ageMs);
  return `Vacuum has been held back for ${span} by ${description}. ${remedy}`;
}

/** One sentence on what takes the most room. */
export function verdictOf({ time, messages, bytes, holders, lowerBounds }: Facts): string {
  if (messages.stored === 0) return 'The store is empty.';
  const own = (holder: Report['holders'][number]) => holder.exclusiveBytes ?? holder.bytes;
  const keepers = holders.filter((holder) => holder.messages > 0);
  const [largest] = keepers;
  const [mostOwn] = keepers.toSorted((a, b) => own(b) - own(a));
  if (!largest || !mostOwn || bytes.collectable > largest.bytes) {
    const atLeast = lowerBounds.includes('collectable') ? 'At least ' : '';
    const [verb, what] = [
      messages.collectable === 1 ? 'is' : 'are',
      counted(messages.collectable, 'message'),
    ];
    return messages.collectable > 0
      ? `${atLeast}${what} (${formatSize(bytes.collectable)}) ${verb} free, and waiting to be purged.`
      : `Nothing holds the ${counted(messages.stored, 'stored message')}, and no purge would delete them: run check.`;
  }
  // Two subscribers that are equally far behind keep nothing alone, and are still the answer.
  const holder = own(mostOwn) * 4 >= largest.bytes && own(mostOwn) > 0 ? mostOwn : largest;
  const amount =
    holder.exclusiveBytes === undefined
      ? formatSize(holder.bytes)
      : holder === mostOwn && holder.exclusiveBytes * 4 >= holder.bytes
        ? `${formatSize(holder.exclusiveBytes)} that nobody else needs`
        : `${formatSize(holder.bytes)}, ${holder.exclusiveBytes === 0 ? 'all' : 'most'} of which others hold too`;
  const age = holder.oldestAt && formatDuration(Date.parse(time) - Date.parse(holder.oldestAt));
  return `${holder.name} holds ${amount}${age ? `; its oldest message is ${age} old` : ''}.`;
}

/** Such a store has not needed a collector yet, and no collector has failed on it. */
function isUnused({ messages, purged, pipeline, broker, collector, runs }: Facts): boolean {
  const hasBeenWritten = messages.stored + purged.messages + pipeline.arrivals + broker.inbox > 0;
  return (
    !hasBeenWritten && collector.lastPassAt === undefined && runs.every(({ error }) => error === undefined)
  );
}

export function alarmsOf(facts: Facts): Alarm[] {
  const { collector, lastCheck, holders, movedTo, broker, runs, deadRows } = facts;
  if (movedTo !== undefined) {
    return [
      {
        kind: 'moved',
        message: `The store is sealed by its move to ${movedTo}. Use that, or undo the seal.`,
        command: 'copy --unseal',
      },
    ];
  }
  const alarms: Alarm[] = [];
  if (collector.paused)
    alarms.push({
      kind: 'paused',
      message: `Collecting is paused. ${collector.paused}`,
      command: 'report --watch',
    });
  if (collector.problem && !isUnused(facts))
    alarms.push({ kind: 'stalled', message: collector.problem, command: 'daemon' });
  // Passes go on while expiry or retention fails, and the store grows all the same.
  for (const { job, error } of runs) {
    if (error !== undefined && job !== 'rollup' && job !== 'purge')
      alarms.push({ kind: 'failing', message: `The last ${job} failed: ${error}`, command: `run ${job}` });
  }
  if (lastCheck && lastCheck.findings > 0) {
    alarms.push({
      kind: 'damage',
      message: `The last check found damage (${lastCheck.kinds.join(', ')}).`,
      command: 'check',
    });
  }
  if (
    deadRows?.keptBy &&
    deadRows.count >= TOO_MANY_DEAD.count &&
    (deadRows.keptBy.ageMs ?? 0) >= TOO_MANY_DEAD.ageMs
  ) {
    const message = `${counted(deadRows.count, 'dead row')} take up disk and slow the store down. ${blockerInWords(deadRows.keptBy)}`;
    alarms.push({ kind: 'dead-rows', message, command: 'report --watch' });
  }
  if (broker.rejected > 0) {
    const message = `${counted(broker.rejected, 'row')} of the inbox could not be sent.`;
    alarms.push({ kind: 'rejected', message, command: 'broker rejected' });
  }
  const setAside = holders.find(({ name }) => name === SET_ASIDE)?.messages;
  if (setAside) {
    const message = `${counted(setAside, 'message was', 'messages were')} set aside, because a subscription was removed while they were on their way.`;
    alarms.push({ kind: 'set-aside', message, command: `list --holder ${SET_ASIDE}` });
  }
  const suspended = sumOf(holders, (holder) => holder.suspended ?? 0);
  if (suspended > 0) {
    const message = `${counted(suspended, 'delivery is', 'deliveries are')} suspended.`;
    alarms.push({ kind: 'suspended', message, command: 'suspended list' });
  }
  return alarms;
}
