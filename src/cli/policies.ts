import { spellDuration } from '../core/units.js';
import { type Limits, withChanges } from '../store/settings.js';

// Policies on the command line: a value sets one, "off" removes it, and leaving it out keeps it.

/** Parsed here, so that a refusal names the option as it was typed. */
export function policy<T>(
  value: string | undefined,
  option: string,
  parse: (value: string, option: string) => T,
): T | null | undefined {
  if (value === undefined) return undefined;
  return value === 'off' ? null : parse(value, option);
}

/** A policy with several limits, after changing some of them. Null once none is left. */
export function changedLimits<Name extends string>(
  current: Partial<Record<Name, number>> | undefined,
  changes: Record<Name, number | null | undefined>,
): Partial<Record<Name, number>> | null | undefined {
  if (!changesAnything(changes)) return undefined;
  const limits = withChanges<Partial<Record<Name, number>>>(current ?? {}, changes);
  return Object.keys(limits).length > 0 ? limits : null;
}

export function changesAnything(changes: object): boolean {
  return Object.values(changes).some((change) => change !== undefined);
}

/** "7d or 10 GB", or "off". */
export function limitsInWords(...limits: (string | undefined)[]): string {
  return limits.filter((limit) => limit !== undefined).join(' or ') || 'off';
}

export function ifSet(value: number | undefined, format: (value: number) => string): string | undefined {
  return value === undefined ? undefined : format(value);
}

export function rateInWords(rate: Limits['rate']): string {
  return rate ? `${rate.deliveries}/${spellDuration(rate.per)}` : 'off';
}
