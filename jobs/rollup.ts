import { catchUpFor } from '../src/collector/catch-up.js';
import { rollUp } from '../src/collector/passes.js';
import type { Job } from './job.js';

/** Folds both logs into the totals, and moves those that are zero to zero_sum. */
export const rollup: Job = {
  name: 'rollup',
  schedule: '*/10 * * * * *',
  runsAtStart: true,
  async run(run, { bookkeeping }) {
    await catchUpFor(run, bookkeeping);
    return { ...(await rollUp(run)) };
  },
};
