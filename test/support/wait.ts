import { setTimeout as sleep } from 'node:timers/promises';

type Falsy = false | 0 | '' | null | undefined;

/** Polls until `condition` gives a truthy value, and returns it. Unlike vi.waitFor, `false` means not yet. */
export async function waitFor<T>(
  condition: () => T | Falsy | Promise<T | Falsy>,
  { timeout = 20_000, interval = 25 } = {},
): Promise<T> {
  const deadline = performance.now() + timeout;
  for (;;) {
    const value = await condition();
    if (value) return value;
    if (performance.now() > deadline) throw new Error(`Still false after ${timeout} ms: ${condition}`);
    await sleep(interval);
  }
}
