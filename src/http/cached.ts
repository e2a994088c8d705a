import { SpoolgcError } from '../core/errors.js';
import { settlesWithin } from '../core/time.js';
import { formatDuration } from '../core/units.js';

/**
 * A read that any number of requests share: one at a time, and kept for `keepFor` milliseconds or five times
 * what it took. A request waits `patience` for it, and no longer.
 */
export function cached<T>(read: () => Promise<T>, keepFor: number, patience: number): () => Promise<T> {
  let latest: Promise<T> | undefined;
  let staleAt = 0;
  return async () => {
    const start = performance.now();
    if (!latest || start >= staleAt) {
      staleAt = Infinity;
      const keep = (ms: number) => (staleAt = performance.now() + ms);
      latest = read();
      latest.then(
        () => keep(Math.max(keepFor, Math.min(patience, 5 * (performance.now() - start)))),
        () => keep(keepFor),
      );
    }
    return answeredWithin(latest, patience);
  };
}

/** The read goes on after `patience`, since a statement cannot be taken back. */
export async function answeredWithin<T>(reading: Promise<T>, patience: number): Promise<T> {
  if (await settlesWithin(reading, patience)) return reading;
  throw new SpoolgcError(
    'UNREACHABLE',
    `The database has not answered in ${formatDuration(patience)}.`,
    'The daemon is running. Check the database, its locks and the network between the two.',
  );
}
