// A plain copy lives beside its source, so it must not write to what the source writes to outside its database.
import { NOT_COPIED } from '../../archive/create.js';
import type { Definitions } from '../../broker/catalogue.js';
import type { Cells, Table } from './tables.js';

export function detached({ name, columns }: Table, cells: Cells): Cells {
  const placeOf = (column: string) => columns.findIndex((one) => one.name === column);
  const read = (column: string) => String(cells[placeOf(column)]);
  const changed = (column: string, text: string) => cells.with(placeOf(column), Buffer.from(text));

  // In the source's folder, a copy would mix in its own messages, and delete the source's segments by its own keep.
  if (name === 'spoolgc_archives' && cells[placeOf('in_use')] && !read('folder').endsWith(NOT_COPIED))
    return changed('folder', read('folder') + NOT_COPIED);
  // The far store would count the copy's messages, and then ignore the source's as repeats.
  if (name === 'spoolgc_catalogue' && read('kind') === 'route') {
    const route = JSON.parse(read('definition')) as Definitions['route'];
    return changed('definition', JSON.stringify({ ...route, withheld: true }));
  }
  return cells;
}
