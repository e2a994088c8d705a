import { invalid } from '../../core/arguments.js';
import { formatId, type Id } from '../../core/ids.js';
import { matches } from '../../store/filter.js';
import type { Message } from '../../store/message.js';
import type { Filter } from '../../store/settings.js';
import { checkTopics, coversTopic } from '../../store/topic-patterns.js';
import { Catalogue } from './catalogue.js';
import { copiesOf, messageOf, seenEarlier, type Copy } from './copies.js';
import { Damage, type Problem } from './failures.js';
import type { Root } from './layout.js';
import type { Line } from './lines.js';
import { describe, type Segment, type Span } from './manifest.js';
import { readLines } from './read-segment.js';

export interface Selection {
  readonly ids?: readonly Id[] | undefined;
  /** Of publishing: from `since`, up to but without `until`. */
  readonly since?: number | undefined;
  readonly until?: number | undefined;
  /** Names or patterns. */
  readonly topic?: string | readonly string[] | undefined;
  /** One that `checkFilter` returned. */
  readonly filter?: Filter | undefined;
  /** The `cursor` of an earlier result. */
  readonly after?: string | undefined;
  /** Later segments are left out. */
  readonly lastSegment?: number | undefined;
}

export interface ReadOptions {
  /** Without it, the first damage is thrown after all that is sound has been read. */
  readonly onProblem?: ((problem: Problem) => void) | undefined;
  readonly signal?: AbortSignal | undefined;
}

export interface ListOptions extends ReadOptions {
  /** Earlier segments are left out. */
  readonly firstSegment?: number | undefined;
}

export interface Archived {
  readonly message: Message;
  readonly segment: number;
  readonly archivedAt: Date;
  readonly cursor: string;
}

function archived(root: Root, copy: Copy): Archived {
  const { segment, writtenAt } = copy.entry;
  const cursor = `${segment}:${copy.lineNo}`;
  return { message: messageOf(root, copy), segment, archivedAt: new Date(writtenAt), cursor };
}

function parseCursor(after = '0:0'): { segment: number; lineNo: number } {
  const [, segment, lineNo] = /^(\d{1,9}):(\d{1,9})$/.exec(after) ?? [];
  if (!segment) throw invalid('after', after, 'the cursor of an earlier result, such as 12:345');
  return { segment: Number(segment), lineNo: Number(lineNo) };
}

/** Keeps damage from hiding what is sound, and from going unnoticed. */
class Tolerance {
  #first: Damage | undefined;

  constructor(private readonly onProblem: ReadOptions['onProblem']) {}

  note(damage: Damage): void {
    if (this.onProblem) this.onProblem(damage.problem);
    else this.#first ??= damage;
  }

  end(): void {
    if (this.#first) throw this.#first;
  }
}

function compile({ ids: given, since = -Infinity, until = Infinity, topic, filter }: Selection) {
  const ids = given?.map(formatId);
  const covering = topic === undefined ? undefined : { settings: { topics: checkTopics(topic) } };
  const meetsTimes = (oldest: string, newest: string) =>
    (since === -Infinity || Date.parse(newest) >= since) &&
    (until === Infinity || Date.parse(oldest) < until);
  return {
    ids: ids && new Set(ids),
    mayHave: ({ firstId, lastId, oldest, newest }: Span) =>
      meetsTimes(oldest, newest) && (ids?.some((id) => firstId <= id && id <= lastId) ?? true),
    selects: (line: Line) =>
      meetsTimes(line.publishedAt, line.publishedAt) &&
      (!covering || coversTopic(covering, line.topic)) &&
      (!filter || matches(filter, line.properties)),
  };
}

export async function* listSegments(
  root: Root,
  { firstSegment = 1, onProblem, signal }: ListOptions,
): AsyncGenerator<Segment> {
  const [catalogue, tolerance] = [await Catalogue.open(root), new Tolerance(onProblem)];
  for await (const entry of catalogue.walk(undefined, { first: firstSegment, last: Infinity })) {
    signal?.throwIfAborted();
    if (entry instanceof Damage) tolerance.note(entry);
    else yield describe(entry);
  }
  tolerance.end();
}

export async function* findMessages(
  root: Root,
  selection: Selection,
  { onProblem, signal }: ReadOptions,
): AsyncGenerator<Archived> {
  const [{ ids, mayHave, selects }, cursor] = [compile(selection), parseCursor(selection.after)];
  const [catalogue, tolerance] = [await Catalogue.open(root), new Tolerance(onProblem)];
  const range = { first: cursor.segment, last: selection.lastSegment ?? Infinity };
  for await (const entry of catalogue.walk(mayHave, range)) {
    signal?.throwIfAborted();
    if (entry instanceof Damage) {
      tolerance.note(entry);
      continue;
    }
    let seen: Set<string> | undefined;
    const after = entry.segment === cursor.segment ? cursor.lineNo : 0;
    for await (const lines of readLines(root, entry, { ids, after })) {
      signal?.throwIfAborted();
      if (lines instanceof Damage) {
        if (await catalogue.isKept(entry.segment)) tolerance.note(lines);
        continue;
      }
      for (const { line, lineNo } of lines) {
        if (!selects(line)) continue;
        seen ??= await seenEarlier(catalogue, entry, ids);
        if (!seen.has(line.id)) yield archived(root, { entry, line, lineNo });
      }
    }
  }
  tolerance.end();
}

export async function getMessage(root: Root, id: Id): Promise<Archived | undefined> {
  const tolerance = new Tolerance(undefined);
  for await (const copy of copiesOf(await Catalogue.open(root), formatId(id))) {
    if (!(copy instanceof Damage)) return archived(root, copy);
    tolerance.note(copy);
  }
  tolerance.end();
  return undefined;
}
