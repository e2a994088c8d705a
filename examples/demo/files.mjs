import { opendir, readFile, stat } from 'node:fs/promises';
import { join, relative } from 'node:path';

const MOST_FILES = 5_000;
const MOST_BYTES = 50_000_000;
/** Ends the search in a huge tree that has little to take. */
const MOST_ENTRIES = 50_000;

/** Every entry below `folder`, nearest first. Links are not followed. */
async function* entriesBelow(folder, onUnreadable) {
  const folders = [folder];
  for (const current of folders) {
    try {
      for await (const entry of await opendir(current)) {
        const path = join(current, entry.name);
        if (entry.isDirectory()) folders.push(path);
        yield { path, entry };
      }
    } catch (error) {
      if (current === folder) throw error;
      onUnreadable();
    }
  }
}

/** The folder's regular files, up to the limits, with a count of what was left out by reason. */
export async function readFolder(folder) {
  const files = [];
  const skipped = new Map();
  const skip = (reason) => skipped.set(reason, (skipped.get(reason) ?? 0) + 1);
  let [bytes, entries] = [0, 0];

  for await (const { path, entry } of entriesBelow(folder, () => skip('unreadable'))) {
    if (files.length === MOST_FILES || ++entries > MOST_ENTRIES)
      return { files, bytes, skipped, capped: true };
    if (entry.isDirectory()) continue;
    if (!entry.isFile()) {
      skip('links and special files');
      continue;
    }
    try {
      const { size } = await stat(path);
      if (bytes + size > MOST_BYTES) {
        skip(`past the demo's ${MOST_BYTES / 1e6} MB`);
        continue;
      }
      // Some files that claim to be empty, such as those in /proc, never end.
      const body = size === 0 ? Buffer.alloc(0) : await readFile(path);
      files.push({ name: relative(folder, path), body });
      bytes += body.length;
    } catch {
      skip('unreadable');
    }
  }
  return { files, bytes, skipped, capped: false };
}
