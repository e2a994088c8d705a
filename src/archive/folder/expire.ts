import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Catalogue } from './catalogue.js';
import { codeOf, Damage, onDisk } from './failures.js';
import { makeDurableFolder } from './files.js';
import { groupOf, groupPath, MANIFEST, MARKS, segmentPath, type Root } from './layout.js';
import { requireMarker } from './marker.js';
import { groupsIn, readMarks, segmentsIn, setMark } from './marks.js';
import { removeLeftovers } from './workspace.js';

export interface Expired {
  readonly segments: number;
  readonly messages: number;
  readonly storedBytes: number;
  /** Every segment up to this number is gone. */
  readonly through: number;
}

/** Also what an earlier run had marked when it was killed. */
async function deleteThrough(root: Root, through: number): Promise<void> {
  const remove = (file: string) => {
    const path = join(root.path, file);
    return onDisk('delete', path, () => rm(path, { recursive: true, force: true }));
  };
  for (const group of await groupsIn(root)) {
    if (group > groupOf(through)) return;
    for (const number of await segmentsIn(root, group))
      if (number <= through) await remove(segmentPath(number));
    if (group < groupOf(through + 1)) await remove(groupPath(group));
  }
}

/**
 * Moves the mark first, which takes the segments out of the archive in one step, and deletes them after.
 * A segment whose manifest cannot be read goes only with a later one, which shows that it is old enough.
 */
export async function expireSegments({ path, archive }: Root, before: number): Promise<Expired> {
  const root = { path, archive: (await requireMarker(path, archive)).id };
  await removeLeftovers(path);
  const catalogue = await Catalogue.open(root);
  let expired = { segments: 0, messages: 0, storedBytes: 0, through: catalogue.extent.first - 1 };
  for await (const entry of catalogue.walk()) {
    if (entry instanceof Damage) continue;
    // Both times, so that one clock that was far behind deletes nothing early.
    if (!(Date.parse(entry.writtenAt) < before && Date.parse(entry.newest) < before)) break;
    expired = {
      segments: expired.segments + 1,
      messages: expired.messages + entry.messages,
      storedBytes: expired.storedBytes + entry.storedBytes,
      through: entry.segment,
    };
  }
  if (expired.segments > 0) {
    try {
      await makeDurableFolder(join(path, MARKS));
      await setMark(root, 'expired', expired.through, join(path, segmentPath(expired.through, MANIFEST)));
    } catch (error) {
      // If the manifest is gone, another run has got there first, and deletes them.
      const { number } = await readMarks(root, 'expired');
      if (number < expired.through || codeOf((error as Error).cause) !== 'ENOENT') throw error;
      return { segments: 0, messages: 0, storedBytes: 0, through: number };
    }
  }
  if (expired.through > 0) await deleteThrough(root, expired.through);
  return expired;
}
