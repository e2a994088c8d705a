import { setTimeout as sleep } from 'node:timers/promises';

/** How many times as long as usual a test may wait. The scripts raise it for a server that is emulated. */
export const PATIENCE = Number(process.env.SPOOLGC_TEST_PATIENCE ?? 1);

type Falsy = false | 0 | '' | null | undefined;

/** Polls until `condition` gives a truthy value, and returns it. Unlike vi.waitFor, `false` means not yet. */
export async function waitFor<T>(
  condition: () => T | Falsy | Promise<T | Falsy>,
  { timeout = 20_000 * PATIENCE, interval = 25 } = {},
): Promise<T> {
  const deadline = performance.now() + timeout;
  for (;;) {
    const value = await condition();
    if (value) return value;
    if (performance.now() > deadline) throw new Error(`Still false after ${timeout} ms: ${condition}`);
    await sleep(interval);
  }
}
