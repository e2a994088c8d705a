import { parseId } from '../core/ids.js';
import type { Context } from '../store/context.js';
import { createArchive, type ArchiveOptions, type ArchiveResult } from './create.js';
import { readArchives, type ArchiveInfo } from './list.js';
import { locate, type ArchivedIn } from './locate.js';
import { ArchiveReader } from './reader.js';
import { openNamed } from './records.js';
import { removeArchive, type RemoveArchiveResult } from './remove.js';
import { restore, type RestoreOptions, type RestoreResult } from './restore.js';
import { verifyArchive, type ArchiveVerification } from './verify.js';

/** A store's archives: holders that write their messages to a folder before they let go of them. */
export class Archives {
  readonly #context: Context;
  readonly #flush: () => Promise<void>;

  /**
   * `flush` writes what this process has published in the background.
   * @internal
   */
  constructor(context: Context, flush: () => Promise<void>) {
    this.#context = context;
    this.#flush = flush;
  }

  /** Repeating it changes nothing. With other settings it fails, unless it asks to `update`. */
  create(name: string, options: ArchiveOptions): Promise<ArchiveResult> {
    return createArchive(this.#context, name, options);
  }

  /** Each with its settings and its state. It reads no folder. */
  async list(): Promise<ArchiveInfo[]> {
    await this.#context.bookkeeping.tryCatchUp();
    return this.#context.db.snapshot((tx) => readArchives(tx));
  }

  /** Leaves the folder as it is. Without `force` it fails while messages wait to be archived. */
  async remove(name: string, options: { force?: boolean } = {}): Promise<RemoveArchiveResult> {
    await this.#flush();
    return removeArchive(this.#context, name, options);
  }

  /** Reads the whole folder, and holds it against the store's records. `acceptLoss` ends the alarm for what is damaged. */
  verify(
    name: string,
    options: { acceptLoss?: boolean; signal?: AbortSignal } = {},
  ): Promise<ArchiveVerification> {
    return verifyArchive(this.#context.db, name, options);
  }

  /** Publishes archived messages anew. Without `force` it only says what that would do. */
  restore(source: string | { folder: string }, options: RestoreOptions): Promise<RestoreResult> {
    return restore(this.#context, source, options);
  }

  /** The archives that have a message, those that were removed included. */
  async locate(id: string): Promise<ArchivedIn[]> {
    const key = parseId(id);
    return (await locate(this.#context.db, [key])).get(key) ?? [];
  }

  /** Its folder, for reading. */
  async open(name: string): Promise<ArchiveReader> {
    return new ArchiveReader((await openNamed(this.#context.db, name)).folder);
  }
}
