import type { Argv } from 'yargs';
import { usageError } from './errors.js';
import { Invocation, type GlobalArgs } from './invocation.js';

export type Command = (parser: Argv<GlobalArgs>, words: readonly string[]) => void;

function examplesInWords(examples: string[]): string {
  return ['Examples:', ...examples.map((example) => `  ${example}`)].join('\n');
}

/** yargs also takes a positional argument as an option, and then drops one of the two values. */
function refusePositionalsAsOptions(usage: string, words: readonly string[]): void {
  const options = words.map((word) => word.split('=')[0]);
  const name = usage.match(/(?<=[<[])\w+/g)?.find((positional) => options.includes(`--${positional}`));
  if (name !== undefined) throw usageError(`Unknown option: --${name}.`, `The usage is: ${usage}.`);
}

export function command<Args extends GlobalArgs>(spec: {
  usage: string;
  describe: string;
  examples: string[];
  options?: (parser: Argv<GlobalArgs>) => Argv<Args>;
  run: (args: Args, invocation: Invocation) => Promise<void>;
}): Command {
  const withOptions = (parser: Argv<GlobalArgs>) =>
    (spec.options?.(parser) ?? parser)
      // Naming the group lists it before the common options.
      .group([], 'Options:')
      .epilogue(examplesInWords(spec.examples));
  return (parser, words) =>
    parser.command(spec.usage, spec.describe, withOptions, async (args) => {
      refusePositionalsAsOptions(spec.usage, words);
      const invocation = new Invocation(args);
      try {
        await spec.run(args as unknown as Args, invocation);
      } finally {
        await invocation.end();
      }
    });
}

/** A word that further commands follow. */
export function commandGroup(spec: {
  name: string;
  describe: string;
  examples: string[];
  commands: Command[];
}): Command {
  return (parser, words) =>
    parser.command(spec.name, spec.describe, (group) => {
      for (const register of spec.commands) register(group, words);
      return group
        .demandCommand(1, `Name a command after ${spec.name}`)
        .epilogue(examplesInWords(spec.examples));
    });
}
