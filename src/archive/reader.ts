import { checkFields, invalid, optional } from '../core/arguments.js';
import type { Time } from '../core/dates.js';
import { parseId } from '../core/ids.js';
import { parseTimeRange } from '../core/time-range.js';
import { checkFilter } from '../store/filter.js';
import type { Filter } from '../store/settings.js';
import { checkTopics } from '../store/topic-patterns.js';
import { checkFolder } from './create.js';
import {
  openFolder,
  type Archived,
  type ArchiveFolder,
  type Problem,
  type Segment,
  type Selection,
} from './folder/index.js';

export interface ArchiveQuery {
  id?: string | undefined;
  /** Those published from this time on: a Date, an age such as `'2h'`, or a date. */
  since?: Time | undefined;
  /** Those published before this time. */
  until?: Time | undefined;
  /** A topic, a pattern or a list of either. */
  topic?: string | readonly string[] | undefined;
  filter?: Filter | undefined;
  /** The `cursor` of an earlier result. */
  after?: string | undefined;
}

export interface ReadOptions {
  /** Hears of damage. Without it, reading fails with ARCHIVE_DAMAGED after all that is sound. */
  onProblem?: (problem: Problem) => void;
  signal?: AbortSignal;
}

export function checkQuery(query: ArchiveQuery): Selection {
  checkFields(query, 'The query', ['id', 'since', 'until', 'topic', 'filter', 'after']);
  const { id, after } = query;
  if (after !== undefined && typeof after !== 'string')
    throw invalid('after', after, 'the cursor of a result');
  return {
    ids: id === undefined ? undefined : [parseId(id)],
    ...parseTimeRange(query, Date.now()),
    topic: optional(query.topic, 'topic', checkTopics),
    filter: optional(query.filter, 'filter', checkFilter),
    after,
  };
}

const checkReading = (options: ReadOptions) => checkFields(options, 'The options', ['onProblem', 'signal']);

/** An archive's folder, read without a store. There is nothing to close. */
export class ArchiveReader {
  readonly path: string;
  /** What the archive was called when the folder was made. Undefined if the marker is damaged. */
  readonly name: string | undefined;
  readonly #folder: ArchiveFolder;

  /** @internal */
  constructor(folder: ArchiveFolder) {
    this.#folder = folder;
    this.path = folder.path;
    this.name = folder.marker?.name;
  }

  /** The segments, oldest first. */
  list(options: ReadOptions = {}): AsyncGenerator<Segment> {
    return this.#folder.list(checkReading(options));
  }

  /** The messages in the order of archiving, each once. */
  find(query: ArchiveQuery = {}, options: ReadOptions = {}): AsyncGenerator<Archived> {
    return this.#folder.find(checkQuery(query), checkReading(options));
  }

  get(id: string): Promise<Archived | undefined> {
    return this.#folder.get(parseId(id));
  }

  /** Reads every byte. Damage is in the result, and is not thrown. */
  verify(
    options: { signal?: AbortSignal; onSegment?: (segment: Segment) => void } = {},
  ): ReturnType<ArchiveFolder['verify']> {
    return this.#folder.verify(checkFields(options, 'The options', ['signal', 'onSegment']));
  }
}

export async function openReader(folder: string): Promise<ArchiveReader> {
  return new ArchiveReader(await openFolder(checkFolder(folder, 'The folder')));
}
