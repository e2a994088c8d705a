import { shellWord } from '../core/shell.js';
import { openStore, type OpenOptions, type Store } from '../index.js';
import { printJson } from './json-output.js';
import { laidOut, printLines } from './terminal.js';

export interface GlobalArgs {
  store: string | undefined;
  json: boolean | undefined;
}

/** One run of the program, as a command sees it. */
export class Invocation {
  private opened: Store | undefined;

  constructor(
    private readonly args: GlobalArgs,
    /** The words after `--`, exactly as they were given. */
    readonly afterDashes: readonly string[] = [],
  ) {}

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
    return this.wantsJson ? printJson(result) : printLines(laidOut([inWords(result)].flat()));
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
