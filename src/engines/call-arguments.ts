import { isLosslessNumber, parse, stringify } from 'lossless-json';
import { PermanentFailure } from '../core/permanent-failure.js';
import type { Call } from '../db/procedures.js';

/** A target that can tell the end of a conversation by its `message_type` gets NULL for each argument. */
export function isNoticeFor(parameters: readonly string[], { isNotice }: Call): boolean {
  return isNotice && parameters.includes('message_type');
}

/** Numbers keep all their digits, which a BIGINT or a DECIMAL needs. */
export function argumentsIn(body: Buffer): unknown[] | Record<string, unknown> {
  let parsed: unknown;
  try {
    parsed = body.length === 0 ? [] : parse(new TextDecoder('utf-8', { fatal: true }).decode(body));
  } catch {
    throw new PermanentFailure('The arguments are not JSON.');
  }
  if (typeof parsed === 'object' && parsed !== null && !isLosslessNumber(parsed))
    return parsed as Record<string, unknown>;
  throw new PermanentFailure('The arguments are neither a JSON object nor a JSON array.');
}

export function bindable(value: unknown, ofNumber: (digits: string) => unknown): unknown {
  if (isLosslessNumber(value)) return ofNumber(value.value);
  if (typeof value === 'boolean') return ofNumber(value ? '1' : '0');
  return typeof value === 'object' && value !== null && !Buffer.isBuffer(value) ? stringify(value) : value;
}
