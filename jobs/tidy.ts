import { catchUpFor } from '../src/collector/catch-up.js';
import { expireStories } from '../src/collector/expire-stories.js';
import { finishReplays } from '../src/delivery/catch-up-retained.js';
import { forgetExpiredKeys } from '../src/publish/idempotency.js';
import { advanceAllHeads } from '../src/store/ordering/heads.js';
import type { Job } from './job.js';

/** Routes what has arrived, finishes replays that were cut short, passes on ordering keys, and forgets old idempotency keys and stories. */
export const tidy: Job = {
  name: 'tidy',
  async run(run, { bookkeeping }) {
    await catchUpFor(run, bookkeeping);
    const replayed = await finishReplays(run);
    await advanceAllHeads(run);
    const forgottenKeys = await forgetExpiredKeys(run);
    const expiredStories = await expireStories(run);
    if (bookkeeping.failure) throw bookkeeping.failure;
    return { replayed, forgottenKeys, expiredStories };
  },
};
