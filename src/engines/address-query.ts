import { readFileSync } from 'node:fs';
import { messageOf, SpoolgcError } from '../core/errors.js';

/** One option after the "?" of an address. */
export interface QueryOption {
  /** As it was written. */
  readonly name: string;
  /** The name without case, `-` or `_`, in which drivers differ. */
  readonly key: string;
  readonly value: string;
  /** The whole of `name=value`, still encoded. */
  readonly text: string;
}

/** Never quotes the address, which may hold a password. */
export function badAddress(problem: string, hint?: string): SpoolgcError {
  return new SpoolgcError(
    'INVALID_ADDRESS',
    `The store's address ${problem}.`,
    hint ??
      'Use postgres://user:password@host:port/database, the same with mysql://, or the path of a SQLite file.',
  );
}

export function malformedUrl(): SpoolgcError {
  return badAddress(
    'is not a valid URL',
    'Check the port, and percent-encode any of # / ? % @ in the password or the name (# is %23).',
  );
}

export function badValue({ name }: QueryOption, hint: string): SpoolgcError {
  return badAddress(`has a value for ${name} that spoolgc cannot follow`, hint);
}

/** A plus sign stays a plus sign, as in a path. */
export function decode(part: string): string {
  if (/%00|\0/.test(part)) throw malformedUrl();
  try {
    return decodeURIComponent(part);
  } catch {
    throw malformedUrl();
  }
}

/** Refuses an option that is empty, repeated or not among `keys`. */
export function readQuery(query: string, keys: readonly string[], hint: string): QueryOption[] {
  const options: QueryOption[] = [];
  for (const text of query.split('&').filter(Boolean)) {
    const [name = '', ...rest] = text.split('=');
    const [key, value] = [name.toLowerCase().replace(/[-_]/g, ''), rest.join('=')];
    if (!keys.includes(key)) {
      // What looks like a name may be the rest of a password that has a bare ? or &.
      const mayBeSecret = query.includes('@') || options.some((option) => option.key === 'password');
      if (!mayBeSecret && rest.length > 0 && /^[\w.[\]-]{1,60}$/.test(name))
        throw badAddress(`has the option ${name}, which spoolgc cannot follow`, hint);
      throw badAddress(
        `has an unknown option, number ${options.length + 1} after "?"`,
        `${hint} In a password, write ? as %3F and & as %26.`,
      );
    }
    if (value === '' && key !== 'password') throw badAddress(`has no value for ${name}`, 'Give one.');
    if (options.some((option) => option.key === key)) throw badAddress(`has ${name} twice`, 'Keep one.');
    options.push({ name, key, value: decode(value), text });
  }
  return options;
}

/** The option that has one of these synonyms for its key. */
export function findOption(
  options: readonly QueryOption[],
  keys: readonly string[],
): QueryOption | undefined {
  const [first, second] = options.filter(({ key }) => keys.includes(key));
  if (first && second) throw badAddress(`has both ${first.name} and ${second.name}`, 'Keep one.');
  return first;
}

export function isTrue(option: QueryOption): boolean {
  if (!/^(true|1|yes|false|0|no)$/i.test(option.value)) throw badValue(option, 'Use true or false.');
  return /^[t1y]/i.test(option.value);
}

export function countIn(option: QueryOption): number {
  if (!/^[1-9]\d{0,5}$/.test(option.value)) throw badValue(option, 'Use a whole number from 1.');
  return Number(option.value);
}

export function readPem(option: QueryOption | undefined): Buffer | undefined {
  if (!option) return undefined;
  let pem;
  try {
    pem = readFileSync(option.value);
  } catch (error) {
    throw badAddress(`has an ${option.name} that cannot be read: ${messageOf(error)}`, 'Check the path.');
  }
  // TLS would pass over such a file, and then blame the server.
  if (pem.includes('-----BEGIN ')) return pem;
  throw badAddress(
    `has an ${option.name} that is not a PEM file`,
    'It must be UTF-8 text with a -----BEGIN line, not DER or UTF-16.',
  );
}

/** A value from an env file or a secret often keeps its quotes or its line end. */
export function unwrapped(address: string): string {
  return address
    .trim()
    .replace(/^(["'])(.*)\1$/s, '$2')
    .trim();
}
