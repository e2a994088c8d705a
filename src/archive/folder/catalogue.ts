import { rename, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { asDamage, Damage, pathOf, type Place } from './failures.js';
import { writeWhole } from './files.js';
import { GROUP_SIZE, groupOf, segmentPath, summaryPath, type Root } from './layout.js';
import { readManifest, type Entry, type Span } from './manifest.js';
import { groupsIn, readExtent, readMarks, type Extent } from './marks.js';
import { readSealed, seal } from './sealed-json.js';

/** Manifests that are read at once. It divides a group. */
const PAGE_SIZE = 20;
const PAGES_KEPT = 1000;

/** The ranges of a full group, by which a search passes over a thousand segments. */
interface Summary extends Span {
  readonly archive: string;
  readonly group: number;
}

/** A segment without a folder is 'absent'. */
type Slot = Entry | Damage | 'absent';

function summaryPlace(root: Root, group: number): Place {
  return { root: root.path, file: summaryPath(group) };
}

export function readSummary(root: Root, group: number): Promise<Summary | Damage> {
  return readSealed<Summary>(summaryPlace(root, group), root.archive).catch(asDamage);
}

function exists(path: string): Promise<boolean> {
  return stat(path).then(
    () => true,
    () => false,
  );
}

/** The segments of a folder as one operation sees them. Those that are written meanwhile are left out. */
export class Catalogue {
  readonly #summaries = new Map<number, Summary | Damage>();
  readonly #pages = new Map<number, Slot[]>();

  private constructor(
    readonly root: Root,
    readonly extent: Extent,
    private readonly groups: ReadonlySet<number>,
  ) {}

  static async open(root: Root, adjust = (extent: Extent) => extent): Promise<Catalogue> {
    const extent = await readExtent(root);
    return new Catalogue(root, adjust(extent), new Set(await groupsIn(root)));
  }

  /** In order, the segments whose ranges are wanted, and the damage of those whose ranges cannot be known. */
  async *walk(isWanted?: (span: Span) => boolean, range = this.extent): AsyncGenerator<Entry | Damage> {
    const [first, last] = [Math.max(range.first, this.extent.first), Math.min(range.last, this.extent.last)];
    let gap: Extent | undefined;
    for (let number = first; number <= last;) {
      const group = groupOf(number);
      const end = Math.min(last, (group + 1) * GROUP_SIZE - 1);
      if (!this.groups.has(group)) gap = { first: gap?.first ?? number, last: end };
      else if (isWanted && (await this.#rulesOut(group, isWanted))) {
        if (gap) yield* this.#missing(gap);
        gap = undefined;
      } else {
        for (; number <= end; number++) {
          const page = Math.floor(number / PAGE_SIZE);
          const slot = (this.#pages.get(page) ?? (await this.#readPage(page)))[number % PAGE_SIZE] as Slot;
          if (slot === 'absent') {
            gap = { first: gap?.first ?? number, last: number };
            continue;
          }
          if (gap) yield* this.#missing(gap);
          gap = undefined;
          if (slot instanceof Damage ? await this.isKept(number) : (isWanted?.(slot) ?? true)) yield slot;
        }
      }
      number = end + 1;
    }
    if (gap) yield* this.#missing(gap);
  }

  /** False if it has expired since the catalogue was opened: then what it lacks is no damage. */
  async isKept(segment: number): Promise<boolean> {
    return segment > (await readMarks(this.root, 'expired')).number;
  }

  async *#missing(gap: Extent): AsyncGenerator<Damage> {
    const first = Math.max(gap.first, (await readMarks(this.root, 'expired')).number + 1);
    if (first > gap.last) return;
    const which = first === gap.last ? `Segment ${first} is` : `Segments ${first} to ${gap.last} are`;
    const message = `${which} missing from ${this.root.path}.`;
    yield new Damage({ kind: 'missing', segment: first, file: segmentPath(first), message });
  }

  async #rulesOut(group: number, isWanted: (span: Span) => boolean): Promise<boolean> {
    const summary = this.#summaries.get(group) ?? (await readSummary(this.root, group));
    this.#summaries.set(group, summary);
    return !(summary instanceof Damage) && summary.group === group && !isWanted(summary);
  }

  async #readPage(page: number): Promise<Slot[]> {
    const slots = await Promise.all(
      Array.from({ length: PAGE_SIZE }, (_, index) => this.#readSlot(page * PAGE_SIZE + index)),
    );
    if (this.#pages.size >= PAGES_KEPT) this.#pages.delete(this.#pages.keys().next().value as number);
    this.#pages.set(page, slots);
    return slots;
  }

  async #readSlot(number: number): Promise<Slot> {
    if (number < this.extent.first || number > this.extent.last) return 'absent';
    const manifest = await readManifest(this.root, number).catch(asDamage);
    if (!(manifest instanceof Damage)) return Object.assign(manifest, { blocks: [] });
    const isAbsent =
      manifest.problem.kind === 'missing' && !(await exists(join(this.root.path, segmentPath(number))));
    return isAbsent ? 'absent' : manifest;
  }
}

/** For a group that is full. One with damage gets no summary, so that searches go on meeting the damage. */
export async function summarizeGroup(root: Root, group: number, workspace: string): Promise<void> {
  const path = pathOf(summaryPlace(root, group));
  if (group < 0 || (await exists(path))) return;
  const catalogue = await Catalogue.open(root);
  const range = { first: group * GROUP_SIZE, last: (group + 1) * GROUP_SIZE - 1 };
  const entries: Entry[] = [];
  for await (const entry of catalogue.walk(undefined, range)) {
    if (entry instanceof Damage) return;
    entries.push(entry);
  }
  if (entries.length === 0) return;
  const sorted = (field: keyof Span) => entries.map((entry) => entry[field]).sort();
  const summary = {
    archive: root.archive,
    group,
    firstId: sorted('firstId')[0],
    lastId: sorted('lastId').at(-1),
    oldest: sorted('oldest')[0],
    newest: sorted('newest').at(-1),
  };
  const draft = join(workspace, 'summary.json');
  await writeWhole(draft, seal(summary));
  await rename(draft, path);
}
