import { access, constants, stat } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { quoted } from '../../core/errors.js';
import { causeOf, CliError } from '../errors.js';

/** The fault is the command's or the machine's, never the message's. */
export class CannotStart extends CliError {
  constructor(file: string, cause: string, hint: string) {
    super(`${quoted(file)} cannot be started: ${cause}.`, hint);
  }
}

async function whyNotExecutable(path: string): Promise<string | undefined> {
  try {
    await access(path, constants.X_OK);
    return (await stat(path)).isFile() ? undefined : 'it is not a file';
  } catch (error) {
    return causeOf(error);
  }
}

/** Looks for the program as the system will, so that a typing mistake shows before any message does. */
export async function checkExecutable(file: string): Promise<void> {
  const hint = /\s/.test(file)
    ? 'No shell reads the command, so give each argument as a word of its own.'
    : 'Name an executable file by its path, such as ./handle.py, or a program on the PATH.';
  if (file.includes('/')) {
    const cause = await whyNotExecutable(file);
    if (cause !== undefined) throw new CannotStart(file, cause, hint);
    return;
  }
  for (const folder of (process.env.PATH ?? '/usr/bin:/bin').split(delimiter))
    if ((await whyNotExecutable(join(folder, file))) === undefined) return;
  throw new CannotStart(file, 'it is not on the PATH', hint);
}
