import { expect, test } from 'vitest';
import { torture } from './torture.js';

const seed = Number(process.env.SPOOLGC_TEST_SEED ?? Date.now() % 2 ** 31);

test.each([
  ['sqlite', 14],
  ['mariadb', 24],
])(
  `%s: through %d faults of every kind nothing is lost or left (seed ${seed})`,
  { timeout: 240_000 },
  async (engine, count) => {
    const { faults, figures, wrongs } = await torture(engine, count, seed);
    expect(wrongs, JSON.stringify(figures)).toEqual({});
    expect(Object.values(faults)).not.toContain(0);
    expect(figures.confirmed).toBeGreaterThan(20);
  },
);
