import { applyRetention } from '../src/collector/retention.js';
import type { Job } from './job.js';

/** Releases retained messages that are past their topic's age or size. */
export const retention: Job = {
  name: 'retention',
  run: async (run) => ({ released: await applyRetention(run) }),
};
