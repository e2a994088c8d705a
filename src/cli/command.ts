import type { Argv } from 'yargs';
import { usageError } from './errors.js';
import { examplesInWords, helpWidth, overview, STORE_NOTE } from './help.js';
import { Invocation, type GlobalArgs } from './invocation.js';

export const NO_COMMAND = 'Name a command';

export interface Command {
  usage: string;
  describe: string;
  /** `path` is what is typed before the command's name. */
  register(parser: Argv<GlobalArgs>, words: readonly string[], path: string): void;
}

/** Commands by the heading that they have in the help. */
export type Sections = Record<string, Command[]>;

/** The words before the first `--`, and those after it, which are never options. */
export function splitAtDashes(words: readonly string[]): [own: string[], after: string[]] {
  const at = words.includes('--') ? words.indexOf('--') : words.length;
  return [words.slice(0, at), words.slice(at + 1)];
}

/** yargs also takes a positional argument as an option, and then drops one of the two values. */
function refusePositionalsAsOptions(usage: string, words: readonly string[]): void {
  const options = words.map((word) => word.split('=')[0]);
  const name = usage.match(/(?<=[<[])\w+/g)?.find((positional) => options.includes(`--${positional}`));
  if (name !== undefined) throw usageError(`Unknown option: --${name}.`, `The usage is: ${usage}.`);
}

export function command<Args extends GlobalArgs>(spec: {
  usage: string;
  /** How the help writes the words that it takes after `--`. Without this, any are refused. */
  afterDashes?: string;
  describe: string;
  examples: string[];
  options?: (parser: Argv<GlobalArgs>) => Argv<Args>;
  run: (args: Args, invocation: Invocation) => Promise<void>;
}): Command {
  const { usage, afterDashes, describe } = spec;
  const fullUsage = afterDashes === undefined ? usage : `${usage} -- ${afterDashes}`;
  const withHelp = (parser: Argv<GlobalArgs>, path: string) =>
    (spec.options?.(parser) ?? parser)
      .middleware((args) => {
        if (afterDashes !== undefined) delete args['--'];
      }, true)
      .usage(`${path} ${fullUsage}\n\n${describe}.`)
      .wrap(helpWidth())
      .strictCommands(false)
      .fail((message: string | null) => {
        if (message?.startsWith('Not enough non-option arguments'))
          throw usageError('An argument is missing.', `The usage is: ${path} ${fullUsage}.`);
      })
      // Naming the group lists it before the common options.
      .group([], 'Options:')
      .epilogue(`${STORE_NOTE}\n\n${examplesInWords(spec.examples)}`);
  const register: Command['register'] = (parser, words, path) =>
    parser.command(
      usage,
      false,
      (own) => withHelp(own, path),
      async (args) => {
        const [own, after] = splitAtDashes(words);
        refusePositionalsAsOptions(usage, own);
        const invocation = new Invocation(args, after);
        try {
          await spec.run(args as unknown as Args, invocation);
        } finally {
          await invocation.end();
        }
      },
    );
  return { usage, describe, register };
}

/** yargs can only list commands flat, so they are hidden from it, and the usage text lists them. */
export function offerCommands(
  parser: Argv<GlobalArgs>,
  words: readonly string[],
  { path, describe, sections }: { path: string; describe: string; sections: Sections },
): Argv<GlobalArgs> {
  for (const one of Object.values(sections).flat()) one.register(parser, words, path);
  return (
    parser
      .usage(overview(path, describe, sections))
      // Wrapping would take the indentation from the list.
      .wrap(null)
      .demandCommand(1, NO_COMMAND)
      .recommendCommands()
      .strictCommands()
  );
}

/** A word that further commands follow. */
export function commandGroup(spec: {
  name: string;
  describe: string;
  examples: string[];
  commands: Sections;
}): Command {
  const { name, describe, examples, commands: sections } = spec;
  const register: Command['register'] = (parser, words, path) =>
    parser.command(name, false, (group) =>
      offerCommands(group, words, { path: `${path} ${name}`, describe, sections }).epilogue(
        `${STORE_NOTE}\n\n${examplesInWords(examples)}`,
      ),
    );
  return { usage: name, describe, register };
}
