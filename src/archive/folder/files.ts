import { createHash } from 'node:crypto';
import { mkdir, open, readdir, type FileHandle } from 'node:fs/promises';
import { dirname } from 'node:path';
import { KiB, MiB } from '../../core/limits.js';
import { allowing, asDamage, damaged, onDisk, reading, unavailable, type Place } from './failures.js';

export const PRIVATE_FOLDER = 0o700;
const PRIVATE_FILE = 0o600;
const READ_BYTES = 256 * KiB;
/** Of what is read whole: a manifest, an index or a block. No sound one comes near. */
export const LARGEST_WHOLE = 64 * MiB;

export function sha256(data: Buffer | string): string {
  return createHash('sha256').update(data).digest('hex');
}

export interface Digest {
  readonly bytes: number;
  readonly sha256: string;
}

/** A file that is written once, from start to end. */
export class NewFile {
  readonly #hash = createHash('sha256');
  #bytes = 0;

  private constructor(
    private readonly path: string,
    private readonly handle: FileHandle,
  ) {}

  static async create(path: string): Promise<NewFile> {
    return new NewFile(path, await onDisk('create', path, () => open(path, 'wx', PRIVATE_FILE)));
  }

  append(data: Buffer): Promise<void> {
    this.#hash.update(data);
    this.#bytes += data.length;
    // Unlike `write`, this goes on after a short write, and so meets the error.
    return onDisk('write', this.path, () => this.handle.writeFile(data));
  }

  get digest(): Digest {
    return { bytes: this.#bytes, sha256: this.#hash.copy().digest('hex') };
  }

  /** Syncs and closes the file, then reads it back. */
  async finish(): Promise<Digest> {
    const { path, handle, digest } = this;
    await onDisk('write', path, async () => {
      await handle.sync();
      await handle.close();
    });
    const damage = await checkFile({ root: '', file: path }, digest.sha256).catch(asDamage);
    if (damage) {
      const message = `A new file did not read back as it was written. ${damage.message}`;
      throw unavailable(message, 'See that the volume is mounted and sound.', { cause: damage });
    }
    return digest;
  }

  /** Harmless after `finish`. */
  async close(): Promise<void> {
    await this.handle.close().catch(() => undefined);
  }
}

export async function writeWhole(path: string, data: Buffer | string): Promise<Digest> {
  const file = await NewFile.create(path);
  try {
    await file.append(typeof data === 'string' ? Buffer.from(data) : data);
    return await file.finish();
  } finally {
    await file.close();
  }
}

export function syncFolder(path: string): Promise<void> {
  return onDisk('sync', path, async () => {
    // Windows and some network file systems cannot sync a folder.
    const handle = await open(path, 'r').catch(allowing('EISDIR'));
    try {
      await handle?.sync().catch(allowing('EINVAL', 'ENOTSUP', 'EPERM'));
    } finally {
      await handle?.close();
    }
  });
}

/** Never makes the parents: below a mount that has gone, that would write to the wrong disk. */
export async function makeFolder(path: string): Promise<void> {
  await onDisk('create', path, () => mkdir(path, PRIVATE_FOLDER).catch(allowing('EEXIST')));
}

/** It syncs also if the folder was there, since whoever made it may have died before doing so. */
export async function makeDurableFolder(path: string): Promise<void> {
  await makeFolder(path);
  await syncFolder(dirname(path));
}

/** Sorted, and none if the folder is not there. */
export async function namesIn(path: string, pattern: RegExp): Promise<string[]> {
  const names = await onDisk('read', path, () => readdir(path).catch(allowing('ENOENT')));
  return (names ?? []).filter((name) => pattern.test(name)).sort();
}

function withFile<T>(place: Place, work: (handle: FileHandle) => Promise<T>): Promise<T> {
  return reading(place, async (path) => {
    const handle = await open(path, 'r');
    try {
      return await work(handle);
    } finally {
      await handle.close();
    }
  });
}

/** The whole file, or a range of it. The result is shorter if the file ends early. */
export function readBytes(place: Place, start = 0, length?: number): Promise<Buffer> {
  return withFile(place, async (handle) => {
    const wanted = length ?? (await handle.stat()).size;
    if (wanted > LARGEST_WHOLE) throw damaged(place, 'it is far too large');
    const data = Buffer.allocUnsafe(wanted);
    let filled = 0;
    while (filled < wanted) {
      const { bytesRead } = await handle.read(data, filled, wanted - filled, start + filled);
      if (bytesRead === 0) break;
      filled += bytesRead;
    }
    return data.subarray(0, filled);
  });
}

export async function readChecked(place: Place, expected: string, start?: number, length?: number) {
  const data = await readBytes(place, start, length);
  if (sha256(data) !== expected) throw damaged(place);
  return data;
}

export function checkFile(place: Place, expected: string, signal?: AbortSignal): Promise<void> {
  return withFile(place, async (handle) => {
    const [hash, data] = [createHash('sha256'), Buffer.allocUnsafe(READ_BYTES)];
    for (;;) {
      if (signal?.aborted) return;
      const { bytesRead } = await handle.read(data, 0, data.length, null);
      if (bytesRead === 0) break;
      hash.update(data.subarray(0, bytesRead));
    }
    if (hash.digest('hex') !== expected) throw damaged(place);
  }).then(() => signal?.throwIfAborted());
}

/** For a file that `checkFile` has just passed. If it has changed since, the last piece is an error instead. */
export async function* streamChecked(place: Place, expected: Digest): AsyncGenerator<Buffer> {
  const handle = await reading(place, (path) => open(path, 'r'));
  try {
    const hash = createHash('sha256');
    for (let left = expected.bytes; left > 0;) {
      const data = Buffer.allocUnsafe(Math.min(left, READ_BYTES));
      const { bytesRead } = await reading(place, () => handle.read(data, 0, data.length, null));
      const piece = data.subarray(0, bytesRead);
      hash.update(piece);
      left -= bytesRead;
      if (bytesRead === 0 || (left === 0 && hash.digest('hex') !== expected.sha256)) throw damaged(place);
      yield piece;
    }
  } finally {
    await handle.close();
  }
}
