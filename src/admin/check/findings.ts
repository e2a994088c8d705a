import { formatId, type Id } from '../../core/ids.js';
import { counted } from '../../core/units.js';
import type { Operation } from '../../db/database.js';
import { StatusEntry } from '../../store/status.js';

interface Wording {
  /** What is counted, in the singular and the plural. */
  subject: [string, string];
  problem: string;
  remedy: string;
  /** What no repair brings back. */
  loss?: string;
}

const LOST = 'The messages themselves cannot be restored, except from a backup.';

const KINDS = {
  leaked: {
    subject: ['message has', 'messages have'],
    problem: 'leaked: there is no reference, and the collector will never hear of that',
    remedy: 'nominated for the next purge',
  },
  'wrong-count': {
    subject: ['message has', 'messages have'],
    problem: 'a count that disagrees with refs',
    remedy: 'corrected',
  },
  'negative-count': {
    subject: ['message has', 'messages have'],
    problem: 'a negative count',
    remedy: 'corrected',
  },
  'missing-row': {
    subject: ['message has', 'messages have'],
    problem: 'references and every byte, but no row in spoolgc_spool',
    remedy: 'made again, for the same holders',
    loss: 'Properties, content types and the names of parts cannot be restored: the messages are delivered without them.',
  },
  'orphan-reference': {
    subject: ['missing message has', 'missing messages have'],
    problem: 'references',
    remedy: 'references released',
    loss: LOST,
  },
  'orphan-total': {
    subject: ['missing message has', 'missing messages have'],
    problem: 'a total other than zero',
    remedy: 'corrected, so that the next pass removes the totals',
  },
  'orphan-parts': {
    subject: ['missing message has', 'missing messages have'],
    problem: 'parts',
    remedy: 'parts deleted',
  },
  'missing-part': {
    subject: ['message has', 'messages have'],
    problem: 'a part or fragment that is missing or cut short',
    remedy: '',
    loss: 'The bytes cannot be restored, except from a backup. Reading fails; discard or release such a message to be rid of it.',
  },
  'unprotected-part': {
    subject: ['message has', 'messages have'],
    problem:
      'a shared part that a purge could delete too early or leave behind, since a row that records the sharing is missing',
    remedy: 'recorded again',
  },
  'leaked-part': {
    subject: ['message has', 'messages have'],
    problem: 'left a shared part, or a share of one, that the collector will never hear of',
    remedy: 'nominated for the next purge',
  },
  'missing-holder': {
    subject: ['holder has', 'holders have'],
    problem: 'references, but no row in spoolgc_holders',
    remedy: 'made again as recovered-N, with the messages; consume or drop them',
    loss: 'The name, topic and settings cannot be restored.',
  },
  'unlisted-reference': {
    subject: ['reference lacks', 'references lack'],
    problem: 'a deadline, or a place in an ordering queue',
    remedy: 'added',
  },
  'blocked-key': {
    subject: ['row is', 'rows are'],
    problem: 'stuck in an ordering queue, where no message can get its turn',
    remedy: 'set going again',
  },
  'unlisted-story': {
    subject: ['story lacks', 'stories lack'],
    problem: 'the key by which trace finds a tracked property',
    remedy: 'added',
  },
  'orphan-story-row': {
    subject: ['row of tracking has', 'rows of tracking have'],
    problem: 'no story, and would never expire',
    remedy: 'deleted',
  },
  'usage-drift': {
    subject: ['usage figure has', 'usage figures have'],
    problem: 'drifted',
    remedy: 'corrected',
  },
  'log-pointer': {
    subject: ['log pointer is', 'log pointers are'],
    problem: 'missing or damaged',
    remedy: 'reset',
  },
  'log-row': {
    subject: ['row is', 'rows are'],
    problem: 'damaged, in a log or in zero-sum',
    remedy: 'rewritten from what could be read',
  },
} satisfies Record<string, Wording>;

export type FindingKind = keyof typeof KINDS;

export interface Finding {
  kind: FindingKind;
  count: number;
  message: string;
  /** The first few messages concerned. */
  ids: string[];
  repairable: boolean;
  repaired: boolean;
  /** What the repair did. */
  remedy?: string | undefined;
  /** What no repair brings back. */
  loss?: string | undefined;
}

/** Damage of one kind, as one snapshot shows it. */
export interface Damage {
  readonly kind: FindingKind;
  readonly count: number;
  readonly ids?: readonly Id[];
  /** Right however much has been written since the snapshot, provided that it runs once. */
  readonly mend?: Operation<void>;
}

export function damageTo(kind: FindingKind, ids: Id[], mend?: Operation<void>): Damage {
  return { kind, count: ids.length, ids, mend };
}

export const LAST_CHECK = new StatusEntry<{ findings: number; kinds: string[] }>('check');

const IDS_SHOWN = 10;

export class Findings {
  private readonly byKind = new Map<
    FindingKind,
    Pick<Finding, 'count' | 'ids' | 'repairable' | 'repaired'>
  >();

  add({ kind, count, ids = [], mend }: Damage, repaired: boolean): void {
    const known = this.byKind.get(kind);
    this.byKind.set(kind, {
      count: (known?.count ?? 0) + count,
      ids: [...(known?.ids ?? []), ...ids.slice(0, IDS_SHOWN).map(formatId)].slice(0, IDS_SHOWN),
      repairable: mend !== undefined,
      repaired: repaired && mend !== undefined,
    });
  }

  list(): Finding[] {
    return [...this.byKind].map(([kind, found]) => {
      const { subject, problem, remedy, loss }: Wording = KINDS[kind];
      const message = `${counted(found.count, ...subject)} ${problem}.`;
      return { kind, message, ...found, remedy: found.repaired ? remedy : undefined, loss };
    });
  }
}
