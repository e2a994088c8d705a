import { NOT_COPIED } from '../../archive/create.js';
import type { Cells, Table } from './tables.js';

/**
 * Points an archive at a folder that does not exist, so that its messages wait until somebody gives it one. In the
 * source's folder, a copy would mix in its own messages, and delete the source's segments by its own keep.
 */
export function withoutArchiveFolder({ name, columns }: Table, cells: Cells): Cells {
  if (name !== 'spoolgc_archives') return cells;
  const placeOf = (column: string) => columns.findIndex((one) => one.name === column);
  const folder = String(cells[placeOf('folder')]);
  if (!cells[placeOf('in_use')] || folder.endsWith(NOT_COPIED)) return cells;
  return cells.with(placeOf('folder'), Buffer.from(folder + NOT_COPIED));
}
