import { damaged, pathOf, unavailable, type Place } from './failures.js';
import { readBytes, sha256 } from './files.js';
import { FORMAT } from './layout.js';

// A JSON object on two lines, of which the second has the checksum of the first. One file can be
// put in place atomically, which a file and its checksum beside it cannot.

function lastLine(firstLine: Buffer | string): string {
  return `"checksum":"${sha256(firstLine)}"}\n`;
}

export function seal(fields: object): string {
  const firstLine = `${JSON.stringify({ format: FORMAT, ...fields }).slice(0, -1)},\n`;
  return firstLine + lastLine(firstLine);
}

/** With `archive`, a file that is sound but comes from another archive is damage too. */
export async function readSealed<T extends { archive: string }>(place: Place, archive?: string): Promise<T> {
  const data = await readBytes(place);
  const end = data.indexOf('\n') + 1;
  if (end === 0 || data.toString('latin1', end) !== lastLine(data.subarray(0, end))) throw damaged(place);
  const fields = JSON.parse(data.toString()) as T & { format: number };
  if (fields.format !== FORMAT) {
    const message = `${pathOf(place)} has format ${fields.format}, and this version knows only format ${FORMAT}.`;
    throw unavailable(message, 'Upgrade spoolgc.');
  }
  if (archive !== undefined && fields.archive !== archive)
    throw damaged(place, 'it belongs to another archive');
  return fields;
}
