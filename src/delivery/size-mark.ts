import { countCollectable } from '../collector/dry-run.js';
import { keptByNoOther } from '../collector/lapsed.js';
import { RELEASE_PAGE, releaseInBatches } from '../collector/release.js';
import type { Run } from '../collector/run.js';
import type { Transaction } from '../db/transaction.js';
import { breathe, type Work } from '../db/work.js';
import { readBacklog } from '../store/backlog.js';
import type { Reference } from '../store/references.js';
import { readStoreSettings } from '../store/store-settings.js';
import { readUsage, WHOLE_STORE } from '../store/usage.js';
import { readRetentions } from './retention.js';

/** The most messages chosen in one snapshot, which bounds the memory. */
const CHOSEN_PER_ROUND = 100_000;

/** One topic's messages that only its retention keeps, oldest first. */
class RetainedAlone {
  private waiting: Reference[] = [];
  private after: Reference | undefined;
  private isRead = false;

  constructor(private readonly holderId: number) {}

  *peek(tx: Transaction): Work<Reference | undefined> {
    while (this.waiting.length === 0 && !this.isRead) {
      const page = yield* readBacklog(tx, {
        holderId: this.holderId,
        state: 'held',
        after: this.after,
        limit: RELEASE_PAGE,
      });
      this.waiting = (yield* keptByNoOther(tx, page)).reverse();
      this.after = page.at(-1);
      this.isRead = page.length < RELEASE_PAGE;
      yield* breathe();
    }
    return this.waiting.at(-1);
  }

  skip(): void {
    this.waiting.pop();
  }
}

function* choose(tx: Transaction, mark: number): Work<Reference[]> {
  let surplus = (yield* readUsage(tx)).usage.of(WHOLE_STORE).bytes - mark;
  // What is about to be purged anyway needs no retained message to go in its place.
  if (surplus > 0) surplus -= (yield* countCollectable(tx)).bytes;
  const topics = (yield* readRetentions(tx)).map(({ id }) => new RetainedAlone(id));
  const chosen: Reference[] = [];
  while (surplus > 0 && chosen.length < CHOSEN_PER_ROUND) {
    let oldest: { topic: RetainedAlone; reference: Reference } | undefined;
    for (const topic of topics) {
      const reference = yield* topic.peek(tx);
      if (reference && reference.available_at < (oldest?.reference.available_at ?? Infinity))
        oldest = { topic, reference };
    }
    if (!oldest) break;
    oldest.topic.skip();
    chosen.push(oldest.reference);
    surplus -= oldest.reference.size;
  }
  return chosen;
}

/** Past the store's size mark or `otherMark`, releases messages that retention alone keeps, oldest first. Says how many. */
export async function applySizeMark(run: Run, otherMark = Infinity): Promise<number> {
  const sizeMark = Math.min(otherMark, (await run.db.read(readStoreSettings)).sizeMark ?? Infinity);
  let released = 0;
  while (sizeMark < Infinity) {
    const chosen = await run.db.snapshot((tx) => choose(tx, sizeMark));
    const { messages } = await releaseInBatches<Reference>(run, {
      *page(_, after) {
        const start = after ? chosen.indexOf(after) + 1 : 0;
        return chosen.slice(start, start + RELEASE_PAGE);
      },
    });
    released += messages;
    if (chosen.length < CHOSEN_PER_ROUND || messages === 0) break;
  }
  return released;
}
