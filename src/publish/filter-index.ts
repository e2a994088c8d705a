import { isAlternatives, isNegation, matches, valueAt } from '../store/filter.js';
import type { Filter, SubscriptionSettings, Tests } from '../store/settings.js';

/** The property at `path` is `value`, or with a `length`, starts with it. */
interface Key {
  readonly path: string;
  readonly length?: number;
  readonly value: unknown;
}

interface Lookup {
  readonly path: string;
  readonly length: number | undefined;
  /** Places in the list of holders. */
  readonly byValue: Map<unknown, number[]>;
}

type Cost = (keys: readonly Key[]) => number;

/** Lists of keys. A message that passes the filter has at least one key of each list. */
function choicesOf(filter: Filter, cost: Cost): Key[][] {
  return Object.entries(filter).flatMap(([path, condition]): Key[][] => {
    if (isNegation(path, condition)) return [];
    if (isAlternatives(path, condition)) {
      const each = condition.map((alternative) => cheapest(alternative, cost));
      return each.every((keys) => keys !== undefined) ? [each.flat()] : [];
    }
    const { equals, oneOf, prefix } = condition as Tests;
    if (equals !== undefined) return [[{ path, value: equals }]];
    if (oneOf) return [oneOf.map((value) => ({ path, value }))];
    return prefix === undefined ? [] : [[{ path, length: prefix.length, value: prefix }]];
  });
}

function cheapest(filter: Filter, cost: Cost): Key[] | undefined {
  let best: { keys: Key[]; cost: number } | undefined;
  for (const keys of choicesOf(filter, cost)) {
    const own = cost(keys);
    if (!best || own < best.cost) best = { keys, cost: own };
  }
  return best?.keys;
}

/** Finds the holders that want a message, and tests only the filters that it has a chance to pass. */
export class FilterIndex<Holder extends { readonly settings: SubscriptionSettings }> {
  private readonly lookups: Lookup[];
  /** Those without a filter, or with one that only has ranges, `exists` and `not`. */
  private readonly unindexed: number[] = [];

  constructor(private readonly holders: readonly Holder[]) {
    const lookups = new Map<string, Lookup>();
    const placesOf = ({ path, length, value }: Key): number[] => {
      const name = `${length ?? ''}:${path}`;
      const lookup = lookups.get(name) ?? { path, length, byValue: new Map<unknown, number[]>() };
      const places = lookup.byValue.get(value) ?? [];
      lookups.set(name, lookup);
      lookup.byValue.set(value, places);
      return places;
    };
    // Each goes under its least crowded keys: by its tenant, say, and not by the type that all of them ask for.
    const crowding: Cost = (keys) => keys.reduce((sum, key) => sum + placesOf(key).length, 0);
    for (const [place, { settings }] of holders.entries()) {
      const keys = settings.filter && cheapest(settings.filter, crowding);
      if (!keys) this.unindexed.push(place);
      for (const key of keys ?? []) placesOf(key).push(place);
    }
    this.lookups = [...lookups.values()].filter(({ byValue }) =>
      [...byValue.values()].some((places) => places.length > 0),
    );
  }

  /** In the order of the list. */
  wanting(properties: Record<string, unknown>): Holder[] {
    const found = this.lookups.flatMap(({ path, length, byValue }) => {
      const value = valueAt(properties, path);
      if (length === undefined) return byValue.get(value) ?? [];
      return (typeof value === 'string' ? byValue.get(value.slice(0, length)) : undefined) ?? [];
    });
    const passes = (place: number) => {
      const { filter } = (this.holders[place] as Holder).settings;
      return !filter || matches(filter, properties);
    };
    return [...this.unindexed.filter(passes), ...[...new Set(found)].filter(passes)]
      .sort((a, b) => a - b)
      .map((place) => this.holders[place] as Holder);
  }
}
