#!/usr/bin/env node
import yargs from 'yargs';
import { messageOf, quoted, SpoolgcError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { COMMANDS } from './commands/index.js';
import { STDIN } from './input.js';
import { flag, text, usageError } from './options.js';
import { CliError, note, progressLine } from './terminal.js';

/** yargs would ignore words after `--`, and take the last of a repeated option or make an array of it. */
function refuseLeftovers(args: Record<string, unknown>, declared: unknown): true {
  const [leftover] = (args['--'] ?? []) as string[];
  if (leftover !== undefined) {
    throw usageError(`Unknown argument after "--": ${quoted(leftover)}.`, 'Write a file such as -a as ./-a.');
  }
  const lists = ['_', '--', ...(declared as { array: string[] }).array];
  const repeated = Object.keys(args).find((name) => Array.isArray(args[name]) && !lists.includes(name));
  if (repeated !== undefined) throw usageError(`--${repeated} is given more than once.`);
  return true;
}

function parser(words: string[]) {
  // yargs drops a lone "-" from a list of files.
  const cli = yargs(words.map((word) => (word === '-' && words.includes('publish') ? STDIN : word)))
    .scriptName('spoolgc')
    .usage('$0 <command>\n\nA message store in SQL with a garbage collector.')
    .locale('en')
    .parserConfiguration({
      'boolean-negation': false,
      'camel-case-expansion': false,
      'dot-notation': false,
      'parse-numbers': false,
      'parse-positional-numbers': false,
      'populate--': true,
    })
    .options({
      store: text(
        'mysql://user:password@host:port/database, or a SQLite file; else SPOOLGC_STORE, else ./spoolgc.db',
      ),
      json: flag('Print the result as JSON'),
    })
    .group(['store', 'json', 'help', 'version'], 'Common options:');
  for (const register of COMMANDS) register(cli);
  return cli
    .check(refuseLeftovers)
    .demandCommand(1, 'Name a command')
    .strict()
    .version(VERSION)
    .wrap(Math.min(110, process.stdout.columns || 110))
    .epilogue('Exit codes: 0 done, 1 failed, 2 wrong usage, 3 check found damage.')
    .exitProcess(false)
    .fail((message: string | null, error: Error | undefined) => {
      // If this returned, the command would run all the same.
      throw error && error.name !== 'YError'
        ? error
        : usageError(`${(message ?? messageOf(error)).replace(/\s+/g, ' ')}.`);
    });
}

function exitCodeOf(error: unknown): number {
  if (error instanceof CliError) return error.exitCode;
  return error instanceof SpoolgcError && error.code === 'INVALID_ARGUMENT' ? 2 : 1;
}

// A closed pipe is reported by the write that met it.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);

try {
  await parser(process.argv.slice(2)).parseAsync();
} catch (error) {
  const hint = error instanceof CliError || error instanceof SpoolgcError ? ` ${error.hint}` : '';
  progressLine.clear();
  // An address typed in the wrong place is quoted back, and must not bring its password.
  note(
    `spoolgc: ${messageOf(error).replace(/((?:mysql|mariadb):\/\/[^:/\s@]*:)(?:.*@|\S*)/gi, '$1***@')}${hint}`,
  );
  process.exitCode = exitCodeOf(error);
}
