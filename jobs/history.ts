import { recordHistory } from '../src/admin/history.js';
import type { Job } from './job.js';

/** Adds a point to the dashboard's charts. */
export const history: Job = {
  name: 'history',
  neverPauses: true,
  run: (run) => recordHistory(run).then(() => ({})),
};
