import { inspect, types } from 'node:util';
import { LIMITS } from '../core/limits.js';

const MOST_CAUSES = 8;
const SHORT = { depth: 2, maxArrayLength: 20, maxStringLength: LIMITS.errorLength, breakLength: Infinity };

function ownText(thrown: unknown): string {
  if (typeof thrown === 'string' && thrown !== '') return thrown;
  if (!(thrown instanceof Error || types.isNativeError(thrown))) return inspect(thrown, SHORT);
  const { message, name, code } = thrown as { message: unknown; name: string; code?: unknown };
  if (message !== '') return ownText(message);
  return typeof code === 'string' ? `${name} ${code}` : name;
}

function causesOf(thrown: unknown): unknown[] {
  if (!(thrown instanceof Error || types.isNativeError(thrown))) return [];
  const { cause, errors } = thrown as { cause?: unknown; errors?: unknown };
  return [...(Array.isArray(errors) ? (errors as unknown[]).slice(0, MOST_CAUSES) : []), cause ?? []].flat();
}

/** What is kept of a consumer's error, which may be any value at all: its text, and a line for each cause. */
export function errorText(thrown: unknown): string {
  const lines: string[] = [];
  try {
    // A set that grows while it is walked, so that a circle of causes ends.
    const chain = new Set([thrown]);
    for (const error of chain) {
      const text = ownText(error);
      if (!lines.some((line) => line.includes(text))) lines.push(text);
      for (const cause of causesOf(error)) if (chain.size <= MOST_CAUSES) chain.add(cause);
    }
  } catch {
    lines.push('an error that cannot be read');
  }
  // Each gets its share, or a long message would push the root cause out of what is stored.
  const share = Math.floor(LIMITS.errorLength / lines.length) - (lines.length > 1 ? 12 : 0);
  return lines.map((line) => line.slice(0, share)).join('\ncaused by: ');
}
