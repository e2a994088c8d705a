import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { expect } from 'vitest';
import { CliError } from '../../src/cli/errors.js';
import { SpoolgcError } from '../../src/core/errors.js';
import { sized } from '../support/loaded-stores.js';
import { seed } from '../support/seed.js';

/** The options of a property. At full size it runs 200 times as often. */
export const runs = (usual: number) => ({ seed, numRuns: sized(usual, 200 * usual) });

/** No error may show this. */
export const SECRET = 'hunter2hunter2hunter2';

const AWKWARD = [
  ...'\0\t\n\r "\'\\/%@:?#&=,.*-+$[]{}09eé\u00a0\u2028\ufeff\ud800😀',
  '%00',
  '%ff',
  '__proto__',
];

/** Some of these words in any order, with characters between them that parsers trip over. */
export function soupOf(words: string[]) {
  const word = fc.oneof({ arbitrary: fc.constantFrom(...words), weight: 4 }, fc.constantFrom(...AWKWARD));
  return fc.array(word, { maxLength: 10 }).map((some) => some.join(''));
}

/** Sound texts, with up to three slips of the hand each. */
export function mistyped(texts: fc.Arbitrary<string>) {
  const slip = fc.tuple(fc.noBias(fc.nat(9_999)), fc.nat(2), fc.constantFrom('', ...AWKWARD));
  return fc.tuple(texts, fc.array(slip, { maxLength: 3 })).map(([sound, slips]) =>
    slips.reduce((text, [place, cut, typed]) => {
      const at = place % (text.length + 1);
      return text.slice(0, at) + typed + text.slice(at + cut);
    }, sound),
  );
}

export const anyValue = fc.anything({
  maxDepth: 2,
  maxKeys: 3,
  withBigInt: true,
  withBoxedValues: true,
  withDate: true,
  withMap: true,
  withNullPrototype: true,
  withSparseArray: true,
  withTypedArray: true,
});

/** Throws the error again unless it is one of ours, short, with a hint and without the secret. */
export function expectClear(error: unknown): undefined {
  if (!(error instanceof SpoolgcError || error instanceof CliError)) throw error;
  const text = `${error.message} ${error.hint}`;
  if (!error.message || !error.hint || text.length > 1_000 || text.includes(SECRET))
    throw new Error(`An unclear or indiscreet error: ${text.slice(0, 1_000)}`);
}

/** What was parsed, or undefined after a clear refusal. */
export function attempt<T>(parse: () => T): T | undefined {
  try {
    return parse();
  } catch (error) {
    return expectClear(error);
  }
}

/** Long enough that a parser which takes quadratic time needs minutes, where a linear one needs milliseconds. */
export const long = (unit: string) => unit.repeat(400_000 / unit.length);

/** Vitest's own timeout cannot interrupt a regular expression. */
export function expectToEnd(parse: (text: string) => unknown, texts: string[]) {
  for (const text of texts) {
    const run = () => attempt(() => parse(text));
    expect(() => runInNewContext('run()', { run }, { timeout: 20_000 }), text.slice(0, 60)).not.toThrow();
  }
}
