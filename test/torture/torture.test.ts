import { expect, test } from 'vitest';
import { seed } from '../support/seed.js';
import { torture } from './torture.js';

test.each(['sqlite', 'mariadb', 'postgres'])(
  `%s: through faults of every kind nothing is lost or left (seed ${seed})`,
  { timeout: 240_000 },
  async (engine) => {
    const { faults, figures, wrongs } = await torture(engine, seed);
    expect(wrongs, JSON.stringify(figures)).toEqual({});
    expect(Object.values(faults)).not.toContain(0);
    expect(figures.confirmed).toBeGreaterThan(20);
    for (const figure of [
      'sentInTransactions',
      'settledInTransactions',
      'callsCutShort',
      'leasedAhead',
      'forwarded',
      'publishedOverHttp',
      'uploadsHungUp',
      'settledOnAnotherDaemon',
      'ordered',
      'calls',
      'batches',
      'falseNominations',
    ])
      expect(figures[figure], figure).toBeGreaterThan(0);
  },
);
