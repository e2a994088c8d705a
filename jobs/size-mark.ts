import { applySizeMark } from '../src/delivery/size-mark.js';
import type { Job } from './job.js';

/** Past the store's size mark, releases messages that only retention keeps. */
export const sizeMark: Job = {
  name: 'size-mark',
  run: async (run) => ({ released: await applySizeMark(run) }),
};
