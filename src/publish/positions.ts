import type { Transaction } from '../db/transaction.js';
import type { Work } from '../db/work.js';
import { readLastPosition } from '../store/lines.js';
import type { Draft } from './draft.js';
import { lineOf, type Recipient } from './routing.js';

let lastGivenHere = 0;

/**
 * The first of `routed.length` positions, or undefined if the time of the publish says as much.
 * Messages without a key get one too, for the day that their subscription is put in sequence.
 *
 * They are above every position committed in those lines, so a publish that begins after another has
 * committed comes after it, whatever any clock says. The database's clock, in microseconds, is only a floor:
 * it keeps positions comparable with those of retained messages, which stand in no line.
 */
export function* reservePositions(
  tx: Transaction,
  now: number,
  routed: readonly { draft: Draft; recipients: readonly Recipient[] }[],
): Work<number | undefined> {
  const lines = new Map<string, [number, string]>();
  for (const { draft, recipients } of routed) {
    for (const recipient of recipients) {
      const key = lineOf(draft, recipient);
      if (key !== undefined) lines.set(`${recipient.id}/${key}`, [recipient.id, key]);
    }
  }
  if (lines.size === 0 && lastGivenHere < now * 1000) return undefined;
  const last = yield* readLastPosition(tx, [...lines.values()]);
  const first = Math.max(now * 1000, last + 1, lastGivenHere + 1);
  lastGivenHere = first + routed.length - 1;
  return first;
}
