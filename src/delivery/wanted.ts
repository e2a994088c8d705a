import { matches } from '../store/filter.js';
import type { Holder } from '../store/holders.js';
import { coversTopic } from '../store/topic-patterns.js';

/** Whether a message that was published now would be given to the subscription. */
export function wants(subscription: Holder, topic: string, properties: Record<string, unknown>): boolean {
  const { filter } = subscription.settings;
  return coversTopic(subscription, topic) && (!filter || matches(filter, properties));
}
