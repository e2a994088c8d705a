import type { Argv } from 'yargs';
import { openStore, type OpenOptions, type Store } from '../index.js';
import { printLines, shellWord, toJson, write } from './terminal.js';

export interface GlobalArgs {
  store: string | undefined;
  json: boolean | undefined;
}

/** One run of the program, as a command sees it. */
export class Invocation {
  private opened: Store | undefined;

  constructor(private readonly args: GlobalArgs) {}

  get wantsJson(): boolean {
    return this.args.json ?? false;
  }

  /** Not a yargs default, which `--help` would print with its password. */
  get address(): string {
    return this.args.store ?? process.env.SPOOLGC_STORE ?? './spoolgc.db';
  }

  async store(options?: OpenOptions): Promise<Store> {
    return (this.opened ??= await openStore(this.address, options));
  }

  /** Suggests a command. Without its `--store`, a pasted one would act on another store. */
  next(words: string): string {
    const store = this.args.store === undefined ? undefined : this.opened?.name;
    return `Next: spoolgc ${words}${store === undefined ? '' : ` --store ${shellWord(store)}`}`;
  }

  /** Prints what a library call returned: as JSON, or in words. */
  print<T>(result: T, inWords: (result: T) => string | string[]): Promise<void> {
    return this.wantsJson ? write(`${toJson(result)}\n`) : printLines([inWords(result)].flat());
  }

  /** Aborts on SIGINT or SIGTERM, which from now on no longer end the process by themselves. */
  interruption(): AbortSignal {
    const controller = new AbortController();
    for (const signal of ['SIGINT', 'SIGTERM'])
      process.on(signal, () => {
        controller.abort(signal);
      });
    return controller.signal;
  }

  async end(): Promise<void> {
    await this.opened?.close();
  }
}

export type Command = (parser: Argv<GlobalArgs>) => void;

function examplesInWords(examples: string[]): string {
  return ['Examples:', ...examples.map((example) => `  ${example}`)].join('\n');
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
  return (parser) =>
    parser.command(spec.usage, spec.describe, withOptions, async (args) => {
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
  return (parser) =>
    parser.command(spec.name, spec.describe, (group) => {
      for (const register of spec.commands) register(group);
      return group
        .demandCommand(1, `Name a command after ${spec.name}`)
        .epilogue(examplesInWords(spec.examples));
    });
}
