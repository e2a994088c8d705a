import { checkCount, LONGEST_LISTING } from '../core/arguments.js';
import { quoted } from '../core/errors.js';
import { parseExactObject } from '../core/json.js';
import { shellWord } from '../core/shell.js';
import type { Filter } from '../index.js';
import { usageError } from './errors.js';

/** Takes no value, so that `--dry-run=yes` is refused and never read as false. */
export function flag(describe: string) {
  return { type: 'boolean', nargs: 0, describe } as const;
}

/** Always text: yargs would turn `1e3` into 1000. */
export function text(describe: string) {
  return { type: 'string', requiresArg: true, describe } as const;
}

export function required(describe: string) {
  return { ...text(`${describe} (required)`), demandOption: true } as const;
}

/** Lists the choices in the help. `usual` is what applies without the option. */
export function oneOf<const Choice extends string>(
  choices: readonly Choice[],
  describe: string,
  usual?: Choice,
) {
  return { ...text(`${describe}: ${choices.join(', ')}${usual ? ` (default: ${usual})` : ''}`), choices };
}

export function repeatable(describe: string) {
  return { type: 'string', array: true, nargs: 1, describe: `${describe} (repeatable)` } as const;
}

export const TIME_RANGE = {
  since: text('Only those published since: an age (2h), or a local date (yesterday, "2026-12-30 14:05")'),
  until: text('Only those published before this age or date'),
};

/** A positional argument that must be given. */
export function word(describe: string) {
  return { type: 'string', demandOption: true, describe } as const;
}

/** The length of a listing. `--all` asks for as many as the library will give at once. */
export function listLength(args: {
  all?: boolean | undefined;
  limit?: string | undefined;
}): number | undefined {
  if (args.all) refuseOptions(args, ['limit'], 'beside --all');
  return args.all ? LONGEST_LISTING : wholeNumber(args.limit, '--limit');
}

export function wholeNumber(value: string | undefined, option: string): number | undefined {
  if (value === undefined) return undefined;
  if (/^\d{1,15}$/.test(value)) return Number(value);
  throw usageError(`${option} must be a whole number, not ${quoted(value)}.`);
}

/** A whole number from 1. */
export function parseCount(value: string, option: string): number {
  return checkCount(wholeNumber(value, option), option);
}

/** Refuses those of `options` that were given, since they would do nothing in this `circumstance`. */
export function refuseOptions(args: object, options: readonly string[], circumstance: string): void {
  const given = options.find((option) => (args as Record<string, unknown>)[option] !== undefined);
  if (given !== undefined) throw usageError(`--${given} has no effect ${circumstance}.`, 'Leave it out.');
}

/** `NAME=VALUE` pairs as an object. */
export function pairs(values: readonly string[] | undefined, option: string): Record<string, string> {
  const found = new Map<string, string>();
  for (const pair of values ?? []) {
    const [, name, value = ''] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (name === undefined) throw usageError(`${option} must be NAME=VALUE, not ${quoted(pair)}.`);
    if (found.has(name)) throw usageError(`${option} names ${quoted(name)} twice.`);
    found.set(name, value);
  }
  return Object.fromEntries(found);
}

/** Of `--filter`. The library checks its conditions. */
export function parseFilter(value: string | undefined): Filter | undefined {
  return value === undefined ? undefined : (parseExactObject(value, '--filter') as Filter);
}

/** Options as they must be typed, for a command that is suggested. An object is written as JSON. */
export function asOptions(values: Record<string, string | number | object | undefined>): string {
  return Object.entries(values)
    .flatMap(([name, value]) =>
      value === undefined
        ? []
        : `--${name} ${shellWord(typeof value === 'string' ? value : JSON.stringify(value))}`,
    )
    .join(' ');
}
