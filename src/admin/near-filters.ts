import { isPlainObject } from '../core/arguments.js';
import { checkFilter } from '../store/filter.js';
import type { Filter } from '../store/settings.js';

/** Each costs a further test of every message that is scanned. */
const MOST_VARIANTS = 4;
/** Under these, another type is either invalid or matches for the wrong reason. */
const LEFT_ALONE = ['exists', 'prefix', 'not'];

function inOtherType(value: unknown): unknown[] {
  if (typeof value === 'number' || typeof value === 'boolean') return [String(value)];
  if (value === 'true' || value === 'false') return [value === 'true'];
  return Number.isFinite(Number(value)) && String(Number(value)) === value ? [Number(value)] : [];
}

function* variantsOf(value: unknown): Generator {
  if (Array.isArray(value)) {
    for (const [index, item] of value.entries())
      for (const variant of variantsOf(item)) yield value.with(index, variant);
  } else if (isPlainObject(value)) {
    for (const [name, item] of Object.entries(value))
      if (!LEFT_ALONE.includes(name))
        for (const variant of variantsOf(item)) yield { ...value, [name]: variant };
  } else yield* inOtherType(value);
}

/** Filters that differ from a valid one in the type of one value, as "1042" does from 1042. */
export function nearFilters(filter: Filter): { written: Filter; checked: Filter }[] {
  const near = [];
  for (const written of variantsOf(filter)) {
    try {
      near.push({ written: written as Filter, checked: checkFilter(written) ?? {} });
    } catch {
      // Such as { gt: true }, from { gt: 'true' }.
    }
    if (near.length === MOST_VARIANTS) break;
  }
  return near;
}
