import type { HolderReport } from '../../admin/holder-figures.js';
import type { Report } from '../../admin/report.js';
import { checkChoice, checkCount } from '../../core/arguments.js';

const PAGE = 50;

type Compare = (a: HolderReport, b: HolderReport) => number;

const FIGURES = [
  'bytes',
  'exclusiveBytes',
  'messages',
  'ready',
  'leased',
  'delayed',
  'blocked',
  'suspended',
] as const;
const SORTS = ['name', 'oldest', ...FIGURES] as const;

let collator: Intl.Collator | undefined;
/** Made late, since its tables would add to the memory of every program. */
const byName = () => (collator ??= new Intl.Collator('en', { numeric: true }));

function comparing(sort: (typeof SORTS)[number]): Compare {
  if (sort === 'name') return (a, b) => byName().compare(a.name, b.name);
  const oldest = ({ oldestAt }: HolderReport) => (oldestAt ? Date.parse(oldestAt) : Number.MAX_SAFE_INTEGER);
  if (sort === 'oldest') return (a, b) => oldest(a) - oldest(b);
  return (a, b) => (b[sort] ?? 0) - (a[sort] ?? 0);
}

/** The holder that the verdict names, then those in trouble, then the largest. */
export function mostPressing({ holders, blame }: Report, most: number): HolderReport[] {
  const rank = ({ name, kind, stoppedSince, suspended, paused }: HolderReport) =>
    name === blame?.holder && kind === blame.kind ? 0 : stoppedSince || suspended || paused ? 1 : 2;
  return holders.toSorted((a, b) => rank(a) - rank(b)).slice(0, most);
}

export interface HolderSearch {
  /** Words, each of which must be in the holder's name, its kind or one of its topics. */
  search?: string;
  sort?: string;
  order?: string;
  page?: string;
}

export function searchHolders(
  report: Report,
  { search = '', sort = 'bytes', order = 'usual', page = '1' }: HolderSearch,
) {
  const compare = comparing(checkChoice(sort, 'sort', SORTS));
  const sign = checkChoice(order, 'order', ['usual', 'reversed']) === 'usual' ? 1 : -1;
  const words = search.toLowerCase().split(/\s+/, 20);
  const found = report.holders
    .filter(({ name, kind, topic }) => {
      const text = [name, kind, topic].flat().join(' ').toLowerCase();
      return words.every((word) => text.includes(word));
    })
    .sort((a, b) => sign * compare(a, b));
  const pages = Math.max(1, Math.ceil(found.length / PAGE));
  // Holders come and go under a page that is open.
  const shown = Math.min(pages, checkCount(Number(page), 'page'));
  return {
    holders: found.slice((shown - 1) * PAGE, shown * PAGE),
    found: found.length,
    total: report.holders.length,
    page: shown,
    pages,
  };
}
