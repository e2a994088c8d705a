import { sumOf } from '../core/collections.js';
import type { Amount } from './blame.js';
import type { Count, Sample } from './sample.js';

// A sample is older than the totals that it is shown beside. Where it exceeds them, it is scaled down to fit.

/** Scales a figure that was part of `then`, now that there is only `now`. It never scales up. */
function shrinking(then: number, now: number): (figure: number) => number {
  return (figure) => (then > now ? Math.floor((figure * Math.max(0, now)) / then) : figure);
}

function activeStates({ ready, leased, delayed, blocked }: Count, fit: (figure: number) => number) {
  return { ready: fit(ready), leased: fit(leased), delayed: fit(delayed), blocked: fit(blocked) };
}

/** A holder's sampled count, within what it has now. */
export function fitHolder(count: Count, { messages, bytes }: Amount, suspended: number): Count {
  return {
    ...count,
    ...activeStates(count, shrinking(count.messages - count.suspended, messages - suspended)),
    exclusiveBytes: shrinking(count.bytes, bytes)(count.exclusiveBytes),
    suspended,
    messages,
    bytes,
  };
}

/** The figures of the whole store, within what is `stored` now and the `deliveries` that subscriptions have. */
export function fitStore(
  { topics, byReferences, totals }: Sample,
  stored: Amount,
  deliveries: { messages: number; suspended: number },
): Pick<Sample, 'topics' | 'byReferences' | 'totals'> {
  const sampled = (figureOf: (count: Count) => number) => sumOf(topics, ([, count]) => figureOf(count));
  const messages = shrinking(
    sumOf(byReferences, ([, count]) => count),
    stored.messages,
  );
  const bytes = shrinking(
    sampled((count) => count.bytes),
    stored.bytes,
  );
  const active = shrinking(
    sampled(({ ready, leased, delayed, blocked }) => ready + leased + delayed + blocked),
    deliveries.messages - deliveries.suspended,
  );
  const suspended = shrinking(
    sampled((count) => count.suspended),
    deliveries.suspended,
  );
  return {
    topics: topics.map(([name, count]) => [
      name,
      {
        ...count,
        ...activeStates(count, active),
        suspended: suspended(count.suspended),
        messages: messages(count.messages),
        bytes: bytes(count.bytes),
        exclusiveBytes: bytes(count.exclusiveBytes),
      },
    ]),
    byReferences: byReferences.map(([references, count]) => [references, messages(count)]),
    totals: messages(totals),
  };
}
