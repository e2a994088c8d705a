import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { badAddress, badValue, decode, findOption, readQuery } from '../address-query.js';

const FILE_URL = /^(file|(?:jdbc:)?sqlite3?):([^?]*)(?:\?(.*))?$/is;
/** A path that says that it is one. */
const ANCHORED = /^(\.{1,2}[\\/]|\/(?!\/.*@)|[a-z]:[\\/]|\\\\)/is;
/** Signs of a server, a list of settings, or a variable that was not filled in. */
const NOT_A_NAME = /[:@$%{}<>[\]=;?*|"`\p{Cc}]|^[-~']|^(undefined|null)(?![\w-])/u;
/** Without one of these, a single word is more likely a host, a database or the name of a variable. */
const FOLDER_OR_EXTENSION = /[\\/]|\.(s3db|db|sqlite(db)?)\d?$/i;

/** How the store opens its file does not depend on these. */
const OF_OTHER_DRIVERS = ['cache', 'connectionlimit', 'pool', 'timeout', 'sockettimeout', 'busytimeout'];

function checked(path: string, looksLikeFile: boolean): string {
  if (path === '') throw badAddress('names no file');
  if (path === ':memory:' || resolve(path) === resolve('/:memory:'))
    throw badAddress('cannot be :memory:', 'Use the path of a temporary file.');
  // A mistyped URL must neither become a file nor have its password printed as a path.
  if (path.includes('://'))
    throw badAddress(
      'looks like a URL, but does not start with postgres://, mysql://, mariadb:// or sqlite:',
    );
  if (path.includes('\0') || !(ANCHORED.test(path) || (looksLikeFile && !NOT_A_NAME.test(path)))) {
    throw badAddress(
      'is neither a URL nor plainly a path',
      'For a server, use postgres://user:password@host:port/database, or the same with mysql://. For a file, put ./ in front. If it comes from a variable, check that the variable is set.',
    );
  }
  return resolve(path);
}

/** `sqlite:///data/a.db` is relative to SQLAlchemy and absolute to Rails, so the folder that exists decides. */
function afterThreeSlashes(path: string): string {
  const [relative, absolute] = [checked(path, true), resolve('/', path)];
  if (path.startsWith('.') || dirname(path) === '.' || relative === absolute) return relative;
  if (!existsSync(dirname(relative))) return absolute;
  if (!existsSync(dirname(absolute))) return relative;
  throw badAddress(`may mean ${relative} or ${absolute}`, 'Give the one that you mean, without sqlite:///.');
}

/** The absolute path of the SQLite file that a path, a `file:` URL or a `sqlite:` URL names. */
export function parseFileAddress(address: string): string {
  const [, scheme, encoded = '', query = ''] = FILE_URL.exec(address) ?? [];
  if (scheme === undefined) return checked(address, FOLDER_OR_EXTENSION.test(address));

  const mode = findOption(readQuery(query, ['mode', ...OF_OTHER_DRIVERS], 'Remove it.'), ['mode']);
  if (mode && !/^rwc?$/.test(mode.value)) throw badValue(mode, 'A store is a file that is read and written.');
  const path = decode(encoded).replace(/^\/{2,3}(?=[a-z]:[\\/])/i, '');
  if (scheme.toLowerCase() !== 'file' && /^\/{3}[^/]/.test(path)) return afterThreeSlashes(path.slice(3));
  return checked(path.replace(/^\/\/(localhost(?=\/))?/, ''), true);
}
