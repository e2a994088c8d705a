import { expire } from './expire.js';
import type { Job } from './job.js';
import { purge } from './purge.js';
import { rollup } from './rollup.js';

/** Jobs that are due together run in this order, so that what one releases the next collects. */
export const JOBS: readonly Job[] = [expire, rollup, purge];
