import { randomBytes } from 'node:crypto';
import { chmod, link, mkdir, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { quoted, SpoolgcError } from '../../core/errors.js';
import { allowing, asDamage, codeOf, onDisk, unavailable } from './failures.js';
import { namesIn, PRIVATE_FOLDER, syncFolder, writeWhole } from './files.js';
import { MARKER } from './layout.js';
import { readSealed, seal } from './sealed-json.js';

export interface Marker {
  readonly id: string;
  readonly name: string;
  readonly createdAt: Date;
}

/** What a volume that was never used may have is left out. */
const FOREIGN_NAME = /^(?!\.|lost\+found$)/;

/** Undefined if there is no folder or no marker. */
export async function readMarker(root: string): Promise<Marker | undefined> {
  try {
    const { archive, name, createdAt } = await readSealed<{
      archive: string;
      name: string;
      createdAt: string;
    }>({
      root,
      file: MARKER,
    });
    return { id: archive, name, createdAt: new Date(createdAt) };
  } catch (error) {
    if (asDamage(error).problem.kind === 'missing') return undefined;
    throw error;
  }
}

function belongsElsewhere(root: string, { name, id }: Marker): string {
  return `${root} belongs to another archive, ${quoted(name)} with the id ${quoted(id)}.`;
}

export async function requireMarker(root: string, id: string | undefined): Promise<Marker> {
  const marker = await readMarker(root);
  const hint = 'See that the path is right, and that its volume is mounted on this host.';
  if (!marker) {
    const isThere = await stat(root).catch(() => undefined);
    const message = isThere
      ? `${root} is not an archive's folder: its marker, ${MARKER}, is missing.`
      : `The archive's folder ${root} is missing.`;
    throw unavailable(message, hint);
  }
  if (id !== undefined && marker.id !== id) throw unavailable(belongsElsewhere(root, marker), hint);
  return marker;
}

async function makeRoot(root: string): Promise<void> {
  const topmost = await onDisk('create', root, () => mkdir(root, { recursive: true, mode: PRIVATE_FOLDER }));
  if (topmost === undefined) return;
  for (let made = root; made.length >= topmost.length; made = dirname(made)) await syncFolder(dirname(made));
}

/** Of two that try at once, one wins, and the other leaves its marker alone. */
async function placeMarker(root: string, text: string): Promise<void> {
  const [draft, path] = [join(root, `.${MARKER}.${randomBytes(8).toString('hex')}`), join(root, MARKER)];
  try {
    await writeWhole(draft, text);
    await onDisk('create', path, () =>
      link(draft, path).catch(async (error: unknown) => {
        // Some file systems have no hard links.
        if (['EPERM', 'ENOTSUP', 'ENOSYS'].includes(codeOf(error))) await rename(draft, path);
        else allowing('EEXIST')(error);
      }),
    );
  } finally {
    await rm(draft, { force: true }).catch(() => undefined);
  }
  await syncFolder(root);
}

export async function createMarker(
  root: string,
  { id, name }: { id: string; name: string },
): Promise<Marker> {
  const refusal = (message: string) =>
    new SpoolgcError('INVALID_ARGUMENT', message, 'Give each archive a new or empty folder of its own.');
  await makeRoot(root);
  const names = await namesIn(root, FOREIGN_NAME);
  if (!names.includes(MARKER)) {
    if (names.length > 0)
      throw refusal(`${root} has other files, such as ${quoted(names[0])}, and no ${MARKER}.`);
    // A volume's top folder may be root's. What goes into it is private all the same.
    await onDisk('restrict', root, () => chmod(root, PRIVATE_FOLDER).catch(allowing('EPERM', 'ENOTSUP')));
    await placeMarker(root, seal({ archive: id, name, createdAt: new Date() }));
  }
  const marker = await requireMarker(root, undefined);
  if (marker.id !== id) throw refusal(belongsElsewhere(root, marker));
  return marker;
}
