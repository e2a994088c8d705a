import { existsSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import { SpoolgcError } from '../../../core/errors.js';
import { counted } from '../../../core/units.js';
import { type ArchiveProblem, type ArchiveReader, openArchive } from '../../../index.js';
import { FOUND_DAMAGE } from '../../errors.js';
import type { GlobalArgs, Invocation } from '../../invocation.js';
import { refuseOptions } from '../../options.js';

// An archive is named by its folder, which needs no store, or by its name in the store.

export const ARCHIVE = "An archive's name, or the path of its folder";

const PROBLEMS_SHOWN = 20;

export type Source = string | { folder: string };

/** A name can look like a relative path. The store's archive of that name then comes first. */
export async function sourceOf(word: string, invocation: Invocation): Promise<Source> {
  const folder = { folder: word };
  if (isAbsolute(word) || /^\.\.?([/\\]|$)/.test(word)) return folder;
  if (!word.includes('/') && !existsSync(word)) return word;
  try {
    const archives = await (await invocation.store()).archive.list();
    return archives.some(({ name }) => name === word) ? word : folder;
  } catch (error) {
    if (error instanceof SpoolgcError && error.code === 'STORE_NOT_FOUND') return folder;
    throw error;
  }
}

export function openWithoutStore(folder: string, args: GlobalArgs): Promise<ArchiveReader> {
  refuseOptions(args, ['store'], 'beside a folder, which is read by itself');
  return openArchive(folder);
}

export async function openSource(
  word: string,
  args: GlobalArgs,
  invocation: Invocation,
): Promise<ArchiveReader> {
  const source = await sourceOf(word, invocation);
  if (typeof source !== 'string') return openWithoutStore(source.folder, args);
  return (await invocation.store()).archive.open(source);
}

export function problemsInWords(problems: readonly ArchiveProblem[], count = problems.length): string[] {
  const shown = problems.slice(0, PROBLEMS_SHOWN).map(({ message }) => message);
  const more = count > shown.length ? [`and ${counted(count - shown.length, 'other problem')}`] : [];
  return [...shown, ...more].map((line) => `  ${line}`);
}

/** Lets a reading go on past damage, which then shows in its output and its exit code. */
export class Damage {
  readonly problems: ArchiveProblem[] = [];

  readonly onProblem = (problem: ArchiveProblem): void => {
    this.problems.push(problem);
    process.exitCode = FOUND_DAMAGE;
  };

  inWords(): string[] {
    if (this.problems.length === 0) return [];
    return ['The archive is damaged, so this may be incomplete.', ...problemsInWords(this.problems)];
  }
}
