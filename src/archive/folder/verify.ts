import { Catalogue, readSummary } from './catalogue.js';
import { asDamage, Damage, damaged, type Problem } from './failures.js';
import { checkFile, readChecked } from './files.js';
import { groupOf, IDS, MARKER, MESSAGES, PARTS, SUMS, type Root } from './layout.js';
import { describe, placeIn, type Entry, type Segment } from './manifest.js';
import { groupsIn, readMarks, type Extent } from './marks.js';
import { readSealed } from './sealed-json.js';

const PROBLEMS_LISTED = 1000;
const SUM_LINE = new RegExp(`^([\\da-f]{64})  (${MESSAGES}|${IDS}|${PARTS}/[\\da-f]{64})$`);

export interface VerifyOptions {
  /** The highest number that the store has recorded. It finds out a folder that was put back from an old backup. */
  readonly lastSegment?: number | undefined;
  /** Only these are checked. */
  readonly segments?: Extent | undefined;
  readonly signal?: AbortSignal | undefined;
  readonly onSegment?: ((segment: Segment) => void) | undefined;
}

export interface Verification {
  readonly ok: boolean;
  /** The figures are of the segments whose manifests could be read. */
  readonly segments: number;
  readonly messages: number;
  readonly storedBytes: number;
  /** The first thousand. */
  readonly problems: Problem[];
  readonly problemCount: number;
}

/** The manifest vouches for the list of checksums, and that for every other file. */
async function* checkSegment(root: Root, entry: Entry, signal?: AbortSignal): AsyncGenerator<Damage> {
  const place = placeIn(root, entry.segment, SUMS);
  const sums = await readChecked(place, entry.sumsSha256).catch(asDamage);
  if (sums instanceof Damage) {
    yield sums;
    return;
  }
  for (const line of sums.toString().trimEnd().split('\n')) {
    const [, sha256, file] = SUM_LINE.exec(line) ?? [];
    const result =
      sha256 && file
        ? await checkFile(placeIn(root, entry.segment, file), sha256, signal).catch(asDamage)
        : damaged(place, 'it names a file that no segment has');
    if (result) yield result;
  }
}

async function* checkOtherFiles(root: Root, { first, last }: Extent): AsyncGenerator<Damage> {
  const marker = await readSealed({ root: root.path, file: MARKER }, root.archive).catch(asDamage);
  if (marker instanceof Damage) yield marker;
  for (const kind of ['expired', 'newest'] as const) yield* (await readMarks(root, kind)).damage;
  for (const group of await groupsIn(root)) {
    if (group < groupOf(first) || group > groupOf(last)) continue;
    const summary = await readSummary(root, group);
    if (summary instanceof Damage && summary.problem.kind !== 'missing') yield summary;
  }
}

export async function verifyFolder(root: Root, options: VerifyOptions): Promise<Verification> {
  const { lastSegment = 0, segments: range, signal, onSegment } = options;
  const found = { segments: 0, messages: 0, storedBytes: 0, problems: [] as Problem[], problemCount: 0 };
  const note = ({ problem }: Damage) => {
    if (found.problemCount++ < PROBLEMS_LISTED) found.problems.push(problem);
  };
  const catalogue = await Catalogue.open(root, ({ first, last }) => ({
    first: Math.max(first, range?.first ?? 0),
    last: Math.min(Math.max(last, lastSegment), range?.last ?? Infinity),
  }));

  for await (const damage of checkOtherFiles(root, catalogue.extent)) note(damage);
  for await (const entry of catalogue.walk()) {
    signal?.throwIfAborted();
    if (entry instanceof Damage) {
      note(entry);
      continue;
    }
    for await (const damage of checkSegment(root, entry, signal))
      if (await catalogue.isKept(entry.segment)) note(damage);
    found.segments++;
    found.messages += entry.messages;
    found.storedBytes += entry.storedBytes;
    onSegment?.(describe(entry));
  }
  return { ok: found.problemCount === 0, ...found };
}
