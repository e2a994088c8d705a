import { checkCount, checkFields, invalid, optional } from '../core/arguments.js';
import { parseSize, type Size } from '../core/units.js';
import type { Threshold } from './settings.js';

export interface ThresholdOptions {
  messages?: number;
  bytes?: Size;
}

export function checkThreshold(value: unknown, what: string): Threshold {
  const { messages, bytes } = checkFields(value as ThresholdOptions, what, ['messages', 'bytes']);
  if (messages === undefined && bytes === undefined)
    throw invalid(what, value, 'given in messages, bytes or both');
  return {
    messages: optional(messages, `${what}.messages`, checkCount),
    bytes: optional(bytes, `${what}.bytes`, parseSize),
  };
}
