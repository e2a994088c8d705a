import { sumOf } from '../core/collections.js';
import type { Contents, Disk } from '../db/maintenance.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { type UsageSums, WHOLE_STORE } from '../store/usage.js';

export function contentsOf(usage: UsageSums): Contents {
  const references = sumOf(usage.byHolder, ([id, held]) => (id > WHOLE_STORE ? held.messages : 0));
  return { ...usage.of(WHOLE_STORE), references };
}

export function* readDisk(tx: Transaction, usage: UsageSums): Steps<Disk> {
  const { fileBytes, reclaimableBytes, isEstimate } = yield* tx.db.maintenance.readDisk(
    tx,
    contentsOf(usage),
  );
  return { fileBytes, reclaimableBytes, isEstimate };
}
