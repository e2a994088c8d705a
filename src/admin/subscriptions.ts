import { isoTime } from '../core/time.js';
import type { Steps } from '../db/steps.js';
import type { Transaction } from '../db/transaction.js';
import { DEFAULT_LEASE, retryPolicy } from '../delivery/policy.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { isAlternatives, isNegation } from '../store/filter.js';
import { readSubscriptions } from '../store/holder-lists.js';
import type { Holder } from '../store/holders.js';
import type { Filter, Limits, Tests, Threshold } from '../store/settings.js';
import { topicOptionOf } from '../store/topic-patterns.js';
import { readUsage } from '../store/usage.js';
import { type Activity, readActivity } from './activity.js';

/** The settings are those in force, defaults included, as `subscribe` takes them: in milliseconds and bytes. */
export interface SubscriptionInfo extends Activity {
  name: string;
  topic: string | string[];
  filter?: Filter | undefined;
  lease: number;
  retry: { attempts: number; delay: number; maxDelay: number };
  highThreshold?: Threshold | undefined;
  limits?: Limits | undefined;
  paused: boolean;
  /** True if it delivers one message at a time, for an activation with one reader. */
  inSequence: boolean;
  /** True while it is being given the retained messages that it starts with. */
  starting: boolean;
  /** Its backlog. */
  messages: number;
  bytes: number;
}

/** A stored filter spells out every `equals`, which people leave out. Under a `not`, that can change the meaning. */
function asWritten(filter: Filter): Filter {
  const entries = Object.entries(filter).map(([name, condition]) => {
    if (isAlternatives(name, condition)) return [name, condition.map(asWritten)];
    const { equals, ...others } = condition as Tests;
    const isBare = equals !== undefined && Object.keys(others).length === 0 && !isNegation(name, condition);
    return [name, isBare ? equals : condition];
  });
  return Object.fromEntries(entries) as Filter;
}

export function* describeSubscriptions(
  tx: Transaction,
  holders: readonly Holder[],
): Steps<{ time: string; subscriptions: SubscriptionInfo[] }> {
  const now = yield* readClock(tx);
  const { usage } = yield* readUsage(
    tx,
    holders.map(({ id }) => id),
  );
  const activity = yield* readActivity(tx, holders, usage, now);
  const subscriptions = holders.map((holder): SubscriptionInfo => {
    const { id, name, settings, paused } = holder;
    return {
      name,
      topic: topicOptionOf(holder),
      filter: settings.filter && asWritten(settings.filter),
      lease: settings.lease ?? DEFAULT_LEASE,
      retry: retryPolicy(settings),
      highThreshold: settings.highThreshold,
      limits: settings.limits,
      paused,
      inSequence: holder.in_sequence,
      starting: holder.replaying,
      messages: usage.of(id).messages,
      bytes: usage.of(id).bytes,
      ...activity.get(id),
    };
  });
  return { time: isoTime(now), subscriptions: subscriptions.sort((a, b) => (a.name < b.name ? -1 : 1)) };
}

/** With the database's time, against which their ages are measured. */
export async function surveySubscriptions({ db, bookkeeping }: Context) {
  await bookkeeping.tryCatchUp();
  return db.snapshot(function* (tx) {
    return yield* describeSubscriptions(tx, yield* readSubscriptions(tx));
  });
}

/** By name. */
export async function listSubscriptions(store: Context): Promise<SubscriptionInfo[]> {
  return (await surveySubscriptions(store)).subscriptions;
}
