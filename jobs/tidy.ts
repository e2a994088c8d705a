import { finishReplays } from '../src/delivery/replay.js';
import { grantAllTurns } from '../src/delivery/turns.js';
import { forgetLapsedKeys } from '../src/publish/idempotency.js';
import type { Job } from './job.js';

/** Finishes replays that were cut short, passes on ordering keys, and forgets old idempotency keys. */
export const tidy: Job = {
  name: 'tidy',
  async run(run) {
    const replayed = await finishReplays(run);
    await grantAllTurns(run);
    return { replayed, forgottenKeys: await forgetLapsedKeys(run) };
  },
};
