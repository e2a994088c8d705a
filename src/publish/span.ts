import { formatId } from '../core/ids.js';
import { inSpan, telemetry } from '../core/telemetry.js';
import type { Draft } from './draft.js';

/** Runs a publish in a span, whose trace the messages then carry. */
export function inSendSpan<T>(topic: string, drafts: readonly Draft[], publish: () => T): T {
  const api = telemetry();
  if (!api) return publish();
  const messages = drafts.map(({ id, traceContext }) => ({ id: formatId(id), traceContext }));
  return inSpan(api, { operation: 'send', topic, messages }, (headers) => {
    for (const draft of drafts)
      draft.traceContext =
        drafts.length === 1 ? (headers ?? draft.traceContext) : (draft.traceContext ?? headers);
    return publish();
  });
}
