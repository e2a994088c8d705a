import type { Steps } from '../../db/steps.js';
import type { Transaction } from '../../db/transaction.js';
import { readLastPosition } from './queues.js';

let lastGivenHere = 0;

/**
 * The first of `count` positions, or undefined if the time of the publish says as much.
 * Messages without a key get one too, for the day that their subscription is put in sequence.
 *
 * They are above every position committed in those queues, so a publish that begins after another has
 * committed comes after it, whatever any clock says. The database's clock, in microseconds, is only a floor:
 * it keeps positions comparable with those of retained messages, which are in no queue.
 */
export function* reservePositions(
  tx: Transaction,
  now: number,
  count: number,
  queues: readonly (readonly [holderId: number, key: string])[],
): Steps<number | undefined> {
  if (queues.length === 0 && lastGivenHere < now * 1000) return undefined;
  const last = yield* readLastPosition(tx, queues);
  const first = Math.max(now * 1000, last + 1, lastGivenHere + 1);
  lastGivenHere = first + count - 1;
  return first;
}
