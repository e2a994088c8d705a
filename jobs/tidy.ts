import { catchUpFor } from '../src/collector/catch-up.js';
import { finishReplays } from '../src/delivery/replay.js';
import { forgetLapsedKeys } from '../src/publish/idempotency.js';
import { grantAllTurns } from '../src/store/ordering/heads.js';
import type { Job } from './job.js';

/** Routes what has arrived, finishes replays that were cut short, passes on ordering keys, and forgets old idempotency keys. */
export const tidy: Job = {
  name: 'tidy',
  async run(run, { books }) {
    await catchUpFor(run, books);
    const replayed = await finishReplays(run);
    await grantAllTurns(run);
    const forgottenKeys = await forgetLapsedKeys(run);
    if (books.failure) throw books.failure;
    return { replayed, forgottenKeys };
  },
};
