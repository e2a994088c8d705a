import { rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { buildSegment, type Batches } from './build-segment.js';
import { summarizeGroup } from './catalogue.js';
import { allowing, onDisk, unavailable } from './failures.js';
import { makeDurableFolder, makeFolder, syncFolder, writeWhole } from './files.js';
import { groupOf, MANIFEST, MARKS, segmentPath, SEGMENTS, type Root } from './layout.js';
import { describe, type Manifest, type Segment } from './manifest.js';
import { requireMarker } from './marker.js';
import { highestMark, lastNumber, setMark } from './marks.js';
import { seal } from './sealed-json.js';
import { inWorkspace, removeLeftovers } from './workspace.js';

export interface WriteOptions {
  /** What the segment records as the time of its writing. */
  readonly now?: number | undefined;
  /** The highest number that the store has recorded. It is not used again, even if the folder has lost it. */
  readonly lastSegment?: number | undefined;
}

const DRAFT = 'segment';

/** False if another writer has taken the number: a folder cannot be renamed onto one that has files. */
async function publish(root: Root, workspace: string, manifest: Manifest): Promise<boolean> {
  const [draft, target] = [join(workspace, DRAFT), join(root.path, segmentPath(manifest.segment))];
  // The mark is written beforehand, so that a full disk is met while nothing is published.
  const mark = join(workspace, MANIFEST);
  for (const path of [join(draft, MANIFEST), mark]) {
    await onDisk('delete', path, () => rm(path, { force: true }));
    await writeWhole(path, seal(manifest));
  }
  await syncFolder(draft);
  await requireMarker(root.path, manifest.archive);
  await makeFolder(join(root.path, MARKS));
  await makeDurableFolder(join(root.path, SEGMENTS));
  await makeDurableFolder(dirname(target));

  const isPlaced = await onDisk('create', target, () =>
    rename(draft, target).then(() => true, allowing('ENOTEMPTY', 'EEXIST')),
  );
  if (!isPlaced) return false;
  await syncFolder(dirname(target));
  if ((await highestMark(root, 'expired')) >= manifest.segment) {
    const message = `Another writer's segment ${manifest.segment} in ${root.path} expired while this one was being written.`;
    throw unavailable(message, 'Try again.');
  }
  await setMark(root, 'newest', manifest.segment, mark);
  return true;
}

export async function writeSegment(
  { path, archive: expected }: Root,
  batches: Batches,
  { now, lastSegment = 0 }: WriteOptions,
): Promise<Segment | undefined> {
  const root = { path, archive: (await requireMarker(path, expected)).id };
  await removeLeftovers(path);
  return inWorkspace(path, async (workspace) => {
    const contents = await buildSegment(join(workspace, DRAFT), batches);
    if (!contents) return undefined;
    for (let segment = lastSegment; ;) {
      segment = Math.max(segment, await lastNumber(root)) + 1;
      const writtenAt = new Date(now ?? Date.now()).toISOString();
      const manifest = { archive: root.archive, segment, writtenAt, ...contents };
      if (!(await publish(root, workspace, manifest))) continue;
      // A summary only spares readers some time, and the next write tries again.
      await summarizeGroup(root, groupOf(segment) - 1, workspace).catch(() => undefined);
      return describe(manifest);
    }
  }).catch(async (error: unknown) => {
    // A volume that went away is a better cause than the first file that was missed.
    if ((error as Error | undefined)?.cause) await requireMarker(path, root.archive);
    throw error;
  });
}
