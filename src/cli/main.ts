#!/usr/bin/env node
import { messageOf, SpoolgcError } from '../core/errors.js';
import { CliError } from './errors.js';
import { runCommandLine } from './parser.js';
import { note } from './terminal.js';

/** An address typed in the wrong place is quoted back, and must not bring its password. */
function withoutPasswords(message: string): string {
  return message
    .replace(/([?&]\w*password=).*/gi, '$1***')
    .replace(/(:\/\/[^:/\s@]*:)(?:.*@|\S*)/g, '$1***@');
}

function exitCodeOf(error: unknown): number {
  if (error instanceof CliError) return error.exitCode;
  return error instanceof SpoolgcError && error.code === 'INVALID_ARGUMENT' ? 2 : 1;
}

// A closed pipe is reported by the write that met it.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);

try {
  await runCommandLine(process.argv.slice(2));
} catch (error) {
  const hint = error instanceof CliError || error instanceof SpoolgcError ? ` ${error.hint}` : '';
  note(`spoolgc: ${withoutPasswords(messageOf(error))}${hint}`);
  process.exitCode = exitCodeOf(error);
}
