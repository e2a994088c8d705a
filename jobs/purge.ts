import { purgeAndAccount } from '../src/collector/passes.js';
import type { Job } from './job.js';

/** Deletes the messages in zero_sum that have no reference. */
export const purge: Job = {
  name: 'purge',
  run: async (run) => ({ ...(await purgeAndAccount(run)) }),
};
