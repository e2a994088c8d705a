import fc from 'fast-check';

export interface Properties {
  region?: string | null;
  total?: number | string;
}

export const properties: fc.Arbitrary<Properties> = fc.record(
  { region: fc.constantFrom('de', 'fr', 'us', null), total: fc.constantFrom(1, 5, 7, 9, '5') },
  { requiredKeys: [] },
);

/** Each filter beside what it means, written without the store's own matching. */
export const FILTERS = {
  german: { filter: { region: 'de' }, passes: ({ region }) => region === 'de' },
  european: {
    filter: { region: { oneOf: ['de', 'fr'] } },
    passes: ({ region }) => region === 'de' || region === 'fr',
  },
  middling: { filter: { total: { gte: 5, lt: 9 } }, passes: ({ total }) => total === 5 || total === 7 },
  placedAndLarge: {
    filter: { region: { exists: true }, total: { gt: 5, lte: 9 } },
    passes: ({ region, total }) => region !== undefined && (total === 7 || total === 9),
  },
  unpriced: { filter: { total: { exists: false } }, passes: ({ total }) => total === undefined },
};

export type FilterName = keyof typeof FILTERS;

export const filterName = fc.constantFrom(...(Object.keys(FILTERS) as FilterName[]));
