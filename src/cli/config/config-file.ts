import { realpathSync } from 'node:fs';
import { dirname } from 'node:path';
import { readSecretFile } from '../../core/secret-file.js';
import { JOB_NAMES } from '../../daemon/schedules.js';
import type { Address } from '../../db/database.js';
import { unwrapped } from '../../engines/address-query.js';
import { parseAddress } from '../../engines/open.js';
import { parseApiTokens } from '../../http/access.js';
import { checkedAt, inWords, mistake, type Origin } from './origin.js';
import { OPTION_NAMES, set, setJob, setOption, type OptionName, type Settings } from './settings.js';
import { nearest } from './suggest.js';
import { readYamlFile, type FileValue } from './yaml-file.js';

export interface StoreEntry {
  readonly name: string;
  readonly origin: Origin;
  /** With its password. */
  readonly address: string;
  readonly parsed: Address;
  readonly settings: Settings;
}

const OPTION_KEYS = [...OPTION_NAMES, 'jobs', 'replicas'];
const ONLY_AT_TOP = ['stores', 'listen', 'token', 'token-file'];
const ONLY_IN_STORE = ['address', 'address-file', 'password', 'password-file'];
const TOP_KEYS = ['stores', ...OPTION_KEYS];
const STORE_KEYS = [...ONLY_IN_STORE, ...OPTION_KEYS.filter((key) => !ONLY_AT_TOP.includes(key))];

function knownEntries(map: FileValue, known: readonly string[]): Map<string, FileValue> {
  const entries = map.entries();
  for (const [key, { origin }] of entries) {
    if (known.includes(key)) continue;
    if (ONLY_AT_TOP.includes(key))
      throw mistake(origin, 'is for the whole daemon', 'Write it at the top, without indentation.');
    if (ONLY_IN_STORE.includes(key))
      throw mistake(origin, 'belongs to one store', "Indent it under the store's name.");
    const meant = nearest(
      /^(url|uri|dsn|path|store|database)$/.test(key) && known === STORE_KEYS ? 'address' : key,
      known,
    );
    const hint = meant
      ? `Did you mean ${meant}?`
      : key === 'defaults'
        ? 'An option at the top of the file is the default for every store.'
        : `The keys here are: ${known.join(', ')}.`;
    throw mistake(origin, 'is an unknown key', hint);
  }
  return entries;
}

function settingsIn(entries: Map<string, FileValue>): Settings {
  const settings: Settings = {};
  const textOf = (value: FileValue) => (value.isNull ? undefined : value.text());
  for (const [key, value] of entries) {
    if (key === 'jobs') {
      for (const [job, cron] of knownEntries(value, JOB_NAMES))
        setJob(settings, job, textOf(cron), cron.origin);
    } else if (key === 'replicas') {
      const addresses = value.isNull ? [] : value.items().map((item) => item.text());
      set(settings, 'replicas', addresses.length > 0 ? addresses : undefined, value.origin);
    } else if (key === 'api-token') {
      const tokens = value.items().flatMap((item) => {
        const text = item.text();
        return checkedAt(item.origin, () => parseApiTokens(text, item.origin.name));
      });
      set(settings, 'apiTokens', tokens, value.origin);
    } else if ((OPTION_NAMES as string[]).includes(key)) {
      setOption(settings, key as OptionName, textOf(value), value.origin);
    }
  }
  return settings;
}

interface Secret {
  readonly text: string;
  readonly origin: Origin;
}

function secretIn(entries: Map<string, FileValue>, key: string): Secret | undefined {
  const [written, file] = [entries.get(key), entries.get(`${key}-file`)];
  if (written && file)
    throw mistake(file.origin, `sets the same as ${inWords(written.origin)}`, 'Give one of them.');
  if (!file) return written && { text: written.text(), origin: written.origin };
  const path = file.text();
  return { text: checkedAt(file.origin, () => readSecretFile(path, key)), origin: file.origin };
}

function storeIn(name: string, value: FileValue): StoreEntry {
  const { origin } = value;
  if (!/^[a-z\d][\w.-]*$/i.test(name)) {
    const hint =
      'It is part of a URL, so use only A to Z, digits and . _ -, and start with a letter or a digit.';
    throw mistake(origin, 'cannot be the name of a store', hint);
  }
  const entries = value.isMap ? knownEntries(value, STORE_KEYS) : new Map([['address', value]]);
  const [given, password] = [secretIn(entries, 'address'), secretIn(entries, 'password')];
  if (!given) throw mistake(origin, 'has no address', 'Give it address or address-file.');
  let address = unwrapped(given.text);
  let parsed = checkedAt(given.origin, () => parseAddress(address));
  if (password) {
    if (parsed.engine.hasOneWriter)
      throw mistake(password.origin, 'has no effect on a SQLite file', 'Leave it out.');
    address += `${address.includes('?') ? '&' : '?'}password=${encodeURIComponent(password.text.toWellFormed())}`;
    parsed = checkedAt(password.origin, () => parseAddress(address));
  }
  return { name, origin, address, parsed, settings: settingsIn(entries) };
}

/** Two routes to one database on a server show only once both are open. */
function identityOf({ engine, name }: Address): string {
  try {
    return engine.hasOneWriter ? realpathSync(name) : name;
  } catch {
    // The store is tried until its file is there.
    return name;
  }
}

/**
 * Reads the file, and makes its folder the working directory. That holds for every relative path alike, also for
 * those inside an address, such as a certificate's, which are read again whenever the store is opened.
 */
export async function readConfigFile(
  path: string,
  env: NodeJS.ProcessEnv,
): Promise<{ top: Settings; stores: StoreEntry[] }> {
  const file = await readYamlFile(path, env);
  process.chdir(dirname(path));
  const entries = knownEntries(file, TOP_KEYS);
  const top = settingsIn(entries);
  const listed = entries.get('stores');
  const named = listed?.entries('names, each with its address or its options');
  if (!named?.size)
    throw mistake((listed ?? file).origin, 'lists no store', 'Under stores, write NAME: ADDRESS for each.');

  const byIdentity = new Map<string, StoreEntry>();
  for (const [name, value] of named) {
    const store = storeIn(name, value);
    const identity = identityOf(store.parsed);
    const twin = byIdentity.get(identity);
    if (twin)
      throw mistake(store.origin, `is the same store as ${inWords(twin.origin)}`, 'Keep one of them.');
    byIdentity.set(identity, store);
  }
  return { top, stores: [...byIdentity.values()] };
}
