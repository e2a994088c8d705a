import { parseTime } from '../core/dates.js';
import { messageOf, quoted } from '../core/errors.js';
import { parseExactObject, parseJson } from '../core/json.js';
import { usageError } from './errors.js';
import { pairs } from './options.js';

function jsonProperty(name: string, json: string): unknown {
  try {
    parseJson(json);
  } catch (error) {
    throw usageError(
      `The value of --property ${quoted(name)} ${messageOf(error)}.`,
      'Write NAME:=JSON for a number or other JSON, and NAME=TEXT for text.',
    );
  }
  return parseExactObject(`{${JSON.stringify(name)}:${json}}`, '--property')[name];
}

/** From `--properties JSON`, and each `--property NAME=TEXT` or `--property NAME:=JSON`. */
export function propertiesOf(
  object: string | undefined,
  singles: string[] | undefined,
): Record<string, unknown> {
  const together = parseExactObject(object ?? '{}', '--properties');
  const found = new Map<string, unknown>();
  for (const [written, value] of Object.entries(pairs(singles, '--property'))) {
    const isJson = written.length > 1 && written.endsWith(':');
    const name = isJson ? written.slice(0, -1) : written;
    if (found.has(name)) throw usageError(`--property names ${quoted(name)} twice.`);
    if (Object.hasOwn(together, name))
      throw usageError(`--property and --properties both name ${quoted(name)}.`);
    found.set(name, isJson ? jsonProperty(name, value) : value);
  }
  return { ...together, ...Object.fromEntries(found) };
}

export interface PartOption {
  name: string;
  file: string;
  contentType: string | undefined;
}

/** From each `--part NAME=FILE`, in their order, and each `--part-type NAME=TYPE`. */
export function partsOf(parts: string[] = [], partTypes?: string[]): PartOption[] {
  const files = pairs(parts, '--part');
  const types = new Map(Object.entries(pairs(partTypes, '--part-type')));
  const stray = [...types.keys()].find((name) => !Object.hasOwn(files, name));
  if (stray !== undefined) throw usageError(`--part-type names ${quoted(stray)}, and no --part does.`);
  // An object would put names such as "2" first.
  const names = parts.map((pair) => pair.slice(0, pair.indexOf('=')));
  return names.map((name) => ({ name, file: files[name] as string, contentType: types.get(name) }));
}

/** Elsewhere `2h` means two hours ago, which here would deliver at once. */
export function deliveryDate(value: string, now: number): Date {
  const at = (clock: number) => parseTime(value, '--deliver-at', clock);
  const isAge = at(now) < now && at(now + 1) === at(now) + 1;
  if (!isAge) return new Date(at(now));
  throw usageError(
    `--deliver-at takes a date, such as "tomorrow 9:00", and ${quoted(value)} is a length of time.`,
    'To deliver after that long, use --delay.',
  );
}
