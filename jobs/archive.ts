import { runArchives } from '../src/archive/pass.js';
import { finishReplays } from '../src/delivery/catch-up-retained.js';
import type { Job } from './job.js';

/** Writes what waits for each archive to its folder, deletes segments past their time, and verifies a few. */
export const archive: Job = {
  name: 'archive',
  overlaps: true,
  async run(run, { isAskedFor = false }) {
    // In the daemon, tidy does this.
    if (isAskedFor) await finishReplays(run);
    return runArchives(run, isAskedFor);
  },
};
