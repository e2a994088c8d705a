import { sizeMarkOf } from '../src/admin/volume.js';
import { applySizeMark } from '../src/collector/size-mark.js';
import type { Job } from './job.js';

/** Past the store's size mark or the volume's fill level, releases messages that only retention keeps. */
export const sizeMark: Job = {
  name: 'size-mark',
  run: async (run, { volume }) => ({
    released: await applySizeMark(run, volume && (await sizeMarkOf(run.db, volume))),
  }),
};
