import { checkAndRecord } from '../src/admin/check/check.js';
import type { Job } from './job.js';

/** Looks for damage and reports it. It repairs nothing. */
export const check: Job = {
  name: 'check',
  schedule: '17 3 * * *',
  scans: true,
  neverPauses: true,
  run: checkAndRecord,
};
