import { archive } from './archive.js';
import { check } from './check.js';
import { conversations } from './conversations.js';
import { expire } from './expire.js';
import { history } from './history.js';
import type { Job } from './job.js';
import { purge } from './purge.js';
import { retention } from './retention.js';
import { rollup } from './rollup.js';
import { sample } from './sample.js';
import { sizeMark } from './size-mark.js';
import { tidy } from './tidy.js';

/** Jobs that are due together run in this order, so that what one releases the next collects. */
export const JOBS: readonly Job[] = [
  tidy,
  expire,
  retention,
  sizeMark,
  conversations,
  archive,
  rollup,
  purge,
  history,
  sample,
  check,
];
