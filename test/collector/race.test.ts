// Writers hold messages that were just released, and unsubscribe, while two collectors run without a pause,
// and so do `check` and `check --repair`, which must find nothing.
// The seed (SPOOLGC_TEST_SEED) fixes each writer's choices, but not how they interleave.
import { expect, test } from 'vitest';
import { mysql, postgres, sqlite } from '../support/engines.js';
import { runRace, type RaceFigures } from '../support/race-workload.js';
import { seed } from '../support/seed.js';

/** A run proves little unless holds both won and lost against the collectors. */
function isEnough({ holds, holdsTooLate, unsubscribes, passes, purges, checks }: RaceFigures) {
  return Math.min(holds, holdsTooLate) >= 20 && Math.min(unsubscribes, passes, purges, checks) >= 3;
}

test.each([
  { name: 'mysql', engine: mysql, writers: 8, seconds: 8 },
  { name: 'postgres', engine: postgres, writers: 8, seconds: 4 },
  { name: 'sqlite', engine: sqlite, writers: 4, seconds: 2 },
])(
  `$name: $writers writers and 2 collectors lose nothing and leak nothing (seed ${seed})`,
  async ({ engine, writers, seconds }) => {
    const db = await engine.create();
    const open = () => db.open(engine === sqlite ? {} : { connections: 2 });
    const { faults, figures } = await runRace({ open, query: db.query, writers, seconds, seed, isEnough });

    expect(faults, JSON.stringify(figures)).toEqual({ lost: 0, leaked: 0, errors: [], leftovers: {} });
    expect(figures).toSatisfy(isEnough);
  },
);
