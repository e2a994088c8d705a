import type { Run } from '../batch/run.js';
import { firstIndexWhere } from '../core/search.js';
import { breathe, type Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { readBacklog } from '../store/backlog.js';
import { readRetentions, type Retention } from '../store/holder-lists.js';
import type { Reference } from '../store/references.js';
import { anythingIsShared } from '../store/sharing/shares.js';
import { readStoreSettings } from '../store/store-settings.js';
import { readUsage, WHOLE_STORE } from '../store/usage.js';
import { countCollectable } from './dry-run.js';
import { keptByNoOther } from './expiry.js';
import { RELEASE_PAGE, releaseInBatches } from './release.js';

/** The most messages chosen in one snapshot, and about the most that are read ahead, which bounds the memory. */
const CHOSEN_PER_ROUND = 100_000;
const FIRST_PAGE = 8;

/** One topic's messages that only its retention keeps, oldest first. */
class RetainedAlone {
  private waiting: Reference[] = [];
  private after: Reference | undefined;
  private isRead = false;
  private limit = FIRST_PAGE;

  constructor(
    private readonly retention: Retention,
    private readonly longestPage: number,
  ) {}

  get isDone(): boolean {
    return this.isRead && this.waiting.length === 0;
  }

  /** None of its messages is older. */
  private get since(): number {
    return (this.waiting.at(-1) ?? this.after)?.available_at ?? this.retention.oldest;
  }

  /** Negative if this one's turn comes first. */
  compare(other: RetainedAlone): number {
    return this.since - other.since || this.retention.id - other.retention.id;
  }

  /** Its oldest message. If that has yet to be read, it reads on and gives none: another topic's may be older. */
  *next(tx: Transaction): Steps<Reference | undefined> {
    if (this.waiting.length > 0) return this.waiting.pop();
    const { after, limit } = this;
    const page = yield* readBacklog(tx, { holderId: this.retention.id, state: 'held', after, limit });
    this.waiting = (yield* keptByNoOther(tx, page)).reverse();
    this.after = page.at(-1);
    this.isRead = page.length < limit;
    this.limit = Math.min(4 * limit, this.longestPage);
    yield* breathe();
    return undefined;
  }
}

function* choose(tx: Transaction, mark: number, run: Run): Steps<Reference[]> {
  let surplus = (yield* readUsage(tx, [WHOLE_STORE])).usage.of(WHOLE_STORE).bytes - mark;
  const retentions = surplus > 0 ? yield* readRetentions(tx) : [];
  if (retentions.length === 0) return [];
  // What is about to be purged anyway needs no retained message to go in its place.
  surplus -= (yield* countCollectable(tx)).bytes;

  const longestPage = Math.min(RELEASE_PAGE, FIRST_PAGE + Math.floor(CHOSEN_PER_ROUND / retentions.length));
  // The topic with the oldest message is last.
  const topics = retentions
    .map((retention) => new RetainedAlone(retention, longestPage))
    .sort((a, b) => b.compare(a));
  const chosen: Reference[] = [];
  while (surplus > 0 && chosen.length < CHOSEN_PER_ROUND && !run.isOver()) {
    const topic = topics.pop();
    if (!topic) break;
    const reference = yield* topic.next(tx);
    if (reference) chosen.push(reference);
    surplus -= reference?.size ?? 0;
    if (topic.isDone) continue;
    const place = firstIndexWhere(topics.length, (index) => topic.compare(topics[index] ?? topic) > 0);
    topics.splice(place, 0, topic);
  }
  return chosen;
}

/** Past the store's size mark or `otherMark`, releases messages that retention alone keeps, oldest first. Says how many. */
export async function applySizeMark(run: Run, otherMark = Infinity): Promise<number> {
  const sizeMark = Math.min(otherMark, (await run.db.read(readStoreSettings)).sizeMark ?? Infinity);
  let released = 0;
  while (sizeMark < Infinity) {
    const chosen = await run.db.snapshot((tx) => choose(tx, sizeMark, run));
    const { messages } = await releaseInBatches<Reference>(run, {
      ending: 'released',
      *page(_, after) {
        const start = after ? chosen.indexOf(after) + 1 : 0;
        return chosen.slice(start, start + RELEASE_PAGE);
      },
    });
    released += messages;
    if (messages === 0) break;
    // A message with a shared part may have freed less than its size.
    if (chosen.length < CHOSEN_PER_ROUND && !(await run.db.read(anythingIsShared))) break;
  }
  return released;
}
