/** A contender prepares what is not timed, and returns what is, with what to do afterwards. */
export type Contender = () => Promise<{
  run(): Promise<unknown>;
  after?(): Promise<unknown>;
  overhead?: number;
}>;

export function percentile(values: number[], fraction: number): number {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * fraction))];
}

export const median = (values: number[]) => percentile(values, 0.5);

export async function timed(run: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await run();
  return performance.now() - start;
}

export const number = (value: number) =>
  value.toLocaleString('en-US', {
    maximumSignificantDigits: value < 100 ? 3 : undefined,
    maximumFractionDigits: 0,
  });

export function heading(text: string): void {
  console.log(`\n${text}`);
}

export function line(label: string, text: string): void {
  console.log(`  ${label.padEnd(44)} ${text}`);
}

/** Measures each of `names` `runs` times, forwards and backwards in turn. */
export async function inTurns<T>(runs: number, names: string[], measure: (name: string) => Promise<T>) {
  const results = Object.fromEntries(names.map((name) => [name, [] as T[]]));
  for (let round = 0; round < runs; round++) {
    for (const name of round % 2 === 0 ? names : names.toReversed()) results[name].push(await measure(name));
  }
  return results;
}

/** Returns the median. */
export function printTimes(label: string, all: number[]): number {
  line(
    label,
    `${number(median(all)).padStart(8)} ms   (${number(Math.min(...all))} to ${number(Math.max(...all))})`,
  );
  return median(all);
}

/** Runs each contender `runs` times. Prints and returns the medians, in ms. */
export async function compare(
  runs: number,
  contenders: Record<string, Contender>,
): Promise<Record<string, number>> {
  const times = await inTurns(runs, Object.keys(contenders), async (name) => {
    const contender = await contenders[name]();
    const ms = (await timed(contender.run)) - (contender.overhead ?? 0);
    await contender.after?.();
    return ms;
  });
  return Object.fromEntries(Object.entries(times).map(([name, all]) => [name, printTimes(name, all)]));
}

export function ratio(
  label: string,
  value: number,
  target: { atLeast?: number; atMost?: number } = {},
): void {
  const { atLeast, atMost } = target;
  const isMet = value >= (atLeast ?? -Infinity) && value <= (atMost ?? Infinity);
  const wanted = atLeast === undefined ? `at most ${number(atMost ?? 0)}` : `at least ${number(atLeast)}`;
  const verdict = (atLeast ?? atMost) === undefined ? '' : `      ${wanted}: ${isMet ? 'met' : 'MISSED'}`;
  line(label, `${number(value).padStart(8)}${verdict}`);
}
