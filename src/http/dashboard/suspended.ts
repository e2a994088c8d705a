import type { Report } from '../../admin/report.js';
import { sumOf } from '../../core/collections.js';
import { hasCode } from '../../core/errors.js';
import { listSuspended } from '../../delivery/suspended.js';
import type { Context } from '../../store/context.js';

/** A line for each subscription, since a list of the oldest deliveries would let one of them hide the others. */
export async function summariseSuspended(store: Context, { holders }: Report, most: number) {
  const failing = holders
    .flatMap(({ name, suspended }) => (suspended ? [{ name, deliveries: suspended }] : []))
    .sort((a, b) => b.deliveries - a.deliveries);
  const subscriptions = [];
  for (const one of failing.slice(0, most)) {
    const [oldest] = await listSuspended(store, { subscription: one.name, limit: 1 }).catch(
      (error: unknown) => {
        // It was removed since the report.
        if (hasCode(error, 'UNKNOWN_SUBSCRIPTION')) return [];
        throw error;
      },
    );
    if (oldest) subscriptions.push({ ...one, oldest });
  }
  return {
    deliveries: sumOf(failing, ({ deliveries }) => deliveries),
    subscriptions,
    more: Math.max(0, failing.length - most),
  };
}
