// Policies on the command line: a value sets one, "off" removes it, and leaving it out keeps it.

export function policy(value: string | undefined): string | null | undefined {
  return value === 'off' ? null : value;
}

/** A policy with several limits, after changing some of them. Null once none is left. */
export function changedLimits<T extends Record<string, string | number | null | undefined>>(
  current: Partial<Record<keyof T, number>> | undefined,
  changes: T,
): { [Name in keyof T]?: NonNullable<T[Name]> | number } | null | undefined {
  if (Object.values(changes).every((change) => change === undefined)) return undefined;
  const limits = Object.entries(changes)
    .map(([name, change]) => [name, change === undefined ? current?.[name] : change])
    .filter(([, limit]) => limit !== undefined && limit !== null);
  return limits.length > 0
    ? (Object.fromEntries(limits) as { [Name in keyof T]?: NonNullable<T[Name]> })
    : null;
}

/** "7d or 10 GB", or "off". */
export function limitsInWords(...limits: (string | undefined)[]): string {
  return limits.filter((limit) => limit !== undefined).join(' or ') || 'off';
}

export function ifSet(value: number | undefined, format: (value: number) => string): string | undefined {
  return value === undefined ? undefined : format(value);
}
