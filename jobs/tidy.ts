import { catchUpFor } from '../src/collector/catch-up.js';
import { finishReplays } from '../src/delivery/replay.js';
import { forgetExpiredKeys } from '../src/publish/idempotency.js';
import { advanceAllHeads } from '../src/store/ordering/heads.js';
import type { Job } from './job.js';

/** Routes what has arrived, finishes replays that were cut short, passes on ordering keys, and forgets old idempotency keys. */
export const tidy: Job = {
  name: 'tidy',
  async run(run, { bookkeeping }) {
    await catchUpFor(run, bookkeeping);
    const replayed = await finishReplays(run);
    await advanceAllHeads(run);
    const forgottenKeys = await forgetExpiredKeys(run);
    if (bookkeeping.failure) throw bookkeeping.failure;
    return { replayed, forgottenKeys };
  },
};
