import { sumOf } from '../core/collections.js';
import { shellWord } from '../core/shell.js';
import { MINUTE } from '../core/time.js';
import { counted, formatDuration, formatSize } from '../core/units.js';
import type { VacuumBlocker } from '../db/maintenance.js';
import { SET_ASIDE } from '../store/holders.js';
import type { Blame } from './blame.js';
import type { HolderReport } from './holder-figures.js';
import type { Report } from './report.js';
import { ageOf, amountInWords } from './wording.js';

export interface Alarm {
  kind:
    | 'moved'
    | 'stalled'
    | 'paused'
    | 'failing'
    | 'damage'
    | 'stopped'
    | 'archive'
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

/** An outage can stop any number of subscriptions at once. */
const MOST_STOPPED_NAMED = 5;

export function blockerInWords({ description, ageMs, transactions, remedy }: VacuumBlocker): string {
  const span = ageMs === undefined ? counted(transactions, 'transaction') : formatDuration(ageMs);
  return `Vacuum has been held back for ${span} by ${description}. ${remedy}`;
}

function holdingInWords(facts: Facts, holder: HolderReport): string {
  const { name, bytes, paused, waitingSince, oldestAt } = holder;
  const messages = counted(holder.messages, 'message');
  const kept = holder.kind === 'archive' ? `in ${messages} that it has yet to archive` : `in ${messages}`;
  const extent = waitingSince === undefined ? kept : `and is ${messages} behind`;
  const age = oldestAt === undefined ? '' : `; its oldest message is ${ageOf(facts, oldestAt)} old`;
  return `${name} holds ${formatSize(bytes)} ${extent}${age}.${paused ? ' It is paused.' : ''}`;
}

export function sharingInWords({ kind, alone, retained, isPartial }: Blame): string {
  if (alone.messages === 0) {
    return isPartial
      ? 'Others hold its oldest messages too, and the rest were not counted.'
      : 'It keeps nothing alone, since others hold the same messages.';
  }
  const atLeast = isPartial ? 'at least ' : '';
  const own = `alone keeps ${atLeast}${amountInWords(alone)}`;
  if (retained.messages === 0) return `It ${own}.`;
  const share =
    retained.messages === alone.messages && !isPartial ? 'all' : atLeast + amountInWords(retained);
  const action =
    kind === 'subscription' ? 'catching up' : kind === 'archive' ? 'archiving them' : 'releasing them';
  return `Apart from retention, it ${own}. Retention keeps ${share} of these too, so ${action} will not free those yet.`;
}

function commandFor({ name, kind, paused }: HolderReport): string | undefined {
  // An upload is not a message yet, so there is nothing to list.
  if (kind === 'upload') return undefined;
  if (kind === 'archive') return 'run archive';
  return `${paused ? 'resume' : 'list --holder'} ${shellWord(name)}`;
}

function findingOf(facts: Facts): [finding: string, command?: string | undefined] {
  const { messages, bytes, holders, blame, lowerBounds } = facts;
  if (messages.stored === 0) return ['The store is empty.'];
  const holder = holders.find(({ name, kind }) => name === blame?.holder && kind === blame.kind);
  if (blame && holder && bytes.collectable <= (holders[0]?.bytes ?? 0))
    return [`${holdingInWords(facts, holder)} ${sharingInWords(blame)}`, commandFor(holder)];
  if (messages.collectable === 0) {
    const stored = counted(messages.stored, 'stored message');
    return [`Nothing holds the ${stored}, and no purge would delete them.`, 'check'];
  }
  const atLeast = lowerBounds.includes('collectable') ? 'At least ' : '';
  const free = amountInWords({ messages: messages.collectable, bytes: bytes.collectable });
  const verb = messages.collectable === 1 ? 'is' : 'are';
  return [`${atLeast}${free} ${verb} free, and waiting to be purged.`, 'purge'];
}

const endingFor = (command: string | undefined) => (command === undefined ? '' : ` Next: spoolgc ${command}`);

/** Who or what takes the room, and the command to run next. */
export function verdictOf(facts: Facts): Pick<Report, 'verdict' | 'command'> {
  const [finding, command] = findingOf(facts);
  return { verdict: finding + endingFor(command), command };
}

/** For whoever has to add options to the command. */
export function withoutCommand({ verdict, command }: Report): string {
  return verdict.slice(0, verdict.length - endingFor(command).length);
}

function stoppedAlarms(facts: Facts): Alarm[] {
  const stopped = facts.holders.filter(({ stoppedSince }) => stoppedSince !== undefined);
  const alarms = stopped.slice(0, MOST_STOPPED_NAMED).map((holder): Alarm => {
    const idle = ageOf(facts, holder.stoppedSince ?? facts.time);
    return {
      kind: 'stopped',
      message: `${holder.name} has ${amountInWords(holder)} to take, and has acknowledged nothing for ${idle}. See that its consumer is running, unless that runs only on a schedule.`,
      command: `subscriptions ${shellWord(holder.name)}`,
    };
  });
  if (stopped.length === alarms.length) return alarms;
  const others = counted(stopped.length - alarms.length, 'more subscription has', 'more subscriptions have');
  return [
    ...alarms,
    { kind: 'stopped', message: `${others} stopped taking messages.`, command: 'subscriptions' },
  ];
}

function archiveAlarms(facts: Facts): Alarm[] {
  const alarms: Alarm[] = [];
  const raise = (message: string, command: string) => alarms.push({ kind: 'archive', message, command });
  for (const { name, waiting, failure, behind, damagedSegments, damage = '' } of facts.archives) {
    const kept = `The store keeps ${amountInWords(waiting)} for it.`;
    if (failure)
      raise(
        `Archive ${name} has been failing for ${ageOf(facts, failure.since)}: ${failure.message} ${kept}`,
        'run archive',
      );
    else if (behind)
      raise(
        `Archive ${name} is ${ageOf(facts, waiting.oldestAt ?? facts.time)} behind. ${kept} See that the daemon runs, and that the folder answers.`,
        'run archive',
      );
    if (damagedSegments > 0)
      raise(
        `Archive ${name} has ${counted(damagedSegments, 'damaged or missing segment')}. ${damage}`,
        `archive verify ${shellWord(name)}`,
      );
  }
  return alarms;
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
  alarms.push(...stoppedAlarms(facts), ...archiveAlarms(facts));
  // Each archive has its own alarm.
  const isNamed = (job: string) => job === 'archive' && facts.archives.some(({ failure }) => failure);
  // Passes go on while expiry or retention fails, and the store grows all the same.
  for (const { job, error } of runs) {
    if (error !== undefined && job !== 'rollup' && job !== 'purge' && !isNamed(job))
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
