import yargs, { type Argv } from 'yargs';
import { messageOf, quoted } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { NO_COMMAND, offerCommands, splitAtDashes } from './command.js';
import { COMMANDS } from './commands/index.js';
import { usageError } from './errors.js';
import { STORE_NOTE } from './help.js';
import { flag, text } from './options.js';
import { logLine } from './terminal.js';

/** yargs 18 has this method, and the types written for 17 lack it. */
type Yargs = Argv & { usageConfiguration(configuration: { 'hide-types': boolean }): Argv };

/** No argument can contain a NUL. */
const MASK = '\0';

/** yargs drops a lone "-", and takes a last word "help" for --help even where it is a name or a file. */
function mask(word: string, index: number): string {
  return word === '-' || (word === 'help' && index > 0) ? MASK + word : word;
}

function unmask(args: Record<string, unknown>): void {
  const plain = (value: unknown) => (typeof value === 'string' ? value.replace(MASK, '') : value);
  for (const [name, value] of Object.entries(args))
    args[name] = Array.isArray(value) ? value.map(plain) : plain(value);
}

/** yargs would list every letter of `-pPASSWORD`. */
function refuseShortOptions(words: string[]): void {
  const short = words.find((word) => /^-[a-z]./i.test(word));
  if (short === undefined) return;
  const hint = 'Options start with two dashes, and a file such as -a is written ./-a.';
  throw usageError(`Unknown option: ${short.slice(0, 2)}.`, hint);
}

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

/** A complaint of yargs as one plain sentence. */
function reworded(complaint: string): string {
  if (complaint.startsWith('Did you mean')) return `Unknown command. ${complaint}`;
  return `${complaint
    .replace(/\s+/g, ' ')
    .replace(/^Not enough arguments following: (.*)/, '--$1 needs a value')
    .replace(/^Argument unexpected for: (.*)/, '--$1 takes no value')
    .replace(/^Missing required argument: (.*)/, '--$1 is required')
    .replace(
      /^Invalid values: Argument: (.*?), Given: (.*?), Choices: /,
      'Unknown $1 $2. The choices are ',
    )}.`;
}

/** Parses the words after `spoolgc`, and runs the command that they name. */
export async function runCommandLine(words: string[]): Promise<void> {
  refuseShortOptions(splitAtDashes(words)[0]);
  const cli = (yargs(words.map(mask)) as Yargs)
    .usageConfiguration({ 'hide-types': true })
    .scriptName('spoolgc')
    .locale('en')
    .parserConfiguration({
      'boolean-negation': false,
      'camel-case-expansion': false,
      'dot-notation': false,
      'parse-numbers': false,
      'parse-positional-numbers': false,
      'populate--': true,
    })
    .middleware(unmask, true)
    .options({
      store: text('A SQLite file, or a postgres:// or mysql:// URL'),
      json: flag('Print the result as JSON'),
    })
    .alias('help', 'h')
    .group(['store', 'json', 'help', 'version'], 'Common options:');
  const describe = 'A message store in SQL with a garbage collector';
  await offerCommands(cli, words, { path: 'spoolgc', describe, sections: COMMANDS })
    .check(refuseLeftovers)
    .strict()
    .version(VERSION)
    .epilogue(`${STORE_NOTE}\nExit codes: 0 done, 1 failed, 2 wrong usage, 3 found damage.`)
    .exitProcess(false)
    .fail((message: string | null, error: Error | undefined) => {
      // With more words, an unknown option has more likely taken the command for its value.
      if (message === NO_COMMAND && words.length <= 1) {
        cli.showHelp((help) => `${help}\n`.split('\n').forEach(logLine));
        throw usageError(`${NO_COMMAND}.`, 'They are listed above.');
      }
      // If this returned, the command would run all the same.
      throw error && error.name !== 'YError' ? error : usageError(reworded(message ?? messageOf(error)));
    })
    .parseAsync();
}
