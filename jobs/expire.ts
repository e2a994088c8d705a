import { releaseExpired } from '../src/collector/expiry.js';
import type { Job } from './job.js';

/** Releases deliveries past their time to live, holds past their end, and uploads whose publisher died. */
export const expire: Job = {
  name: 'expire',
  run: async (run) => ({ expired: await releaseExpired(run) }),
};
