import { listMessages } from '../../admin/list.js';
import { trace } from '../../admin/trace.js';
import { why } from '../../admin/why.js';
import { SECOND } from '../../core/time.js';
import type { Context } from '../../store/context.js';
import { getMessage } from '../../store/reading.js';
import { parseFilter } from '../filter.js';

export const PAGE = 25;
/** The most messages that one request looks through. The page offers to go on from there. */
export const SCAN_LIMIT = 100_000;
const SCAN_BYTES = 32e6;
const SCAN_TIME = 3 * SECOND;
/** Characters of a message's properties that a list shows. */
const EXCERPT = 200;

export async function searchMessages(store: Context, { filter, ...given }: Partial<Record<string, string>>) {
  const { messages, ...listing } = await listMessages(store, {
    ...given,
    filter: parseFilter(filter),
    limit: PAGE,
    scanLimit: SCAN_LIMIT,
    scanBytes: SCAN_BYTES,
    // The largest are known only at the end of a scan, which its other limits bound.
    signal: given.order === 'largest' ? undefined : AbortSignal.timeout(SCAN_TIME),
  });
  return {
    ...listing,
    messages: messages.map(({ properties, ...message }) => {
      const json = JSON.stringify(properties);
      const excerpt = json.length > EXCERPT ? `${json.slice(0, EXCERPT).toWellFormed()}…` : json;
      return { ...message, excerpt };
    }),
  };
}

/** All that is known of one message, except the bytes of its parts. */
export async function describeMessage(store: Context, id: string) {
  const explanation = await why(store, id);
  const message = explanation.stored ? await getMessage(store.db, store.bookkeeping, id) : undefined;
  return {
    why: explanation,
    properties: message?.properties,
    orderingKey: message?.orderingKey,
    parts: message?.parts.map(({ name, contentType, size }) => ({ name, contentType, size })),
    trace: await trace(store, { id }),
  };
}
