import { sampleStore } from '../src/admin/sample.js';
import type { Job } from './job.js';

/** Counts what needs a scan, so that reports need none. */
export const sample: Job = {
  name: 'sample',
  schedule: '* * * * *',
  scans: true,
  neverPauses: true,
  runsAtStart: true,
  run: (run) => sampleStore(run).then(() => ({})),
};
