import { parseExactObject } from '../core/json.js';
import type { Filter } from '../store/settings.js';

/** A query gives a filter as JSON. The store checks what is inside the object. */
export function parseFilter(json: string | undefined): Filter | undefined {
  return json === undefined ? undefined : (parseExactObject(json, 'The filter') as Filter);
}
