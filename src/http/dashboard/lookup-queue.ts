import { answeredWithin } from '../shared-read.js';

/** However many pages are open, their lookups leave the daemon connections for its work. */
const MOST_AT_ONCE = 3;

/** Runs a few lookups at a time. A caller waits `patience`, and a lookup that has not begun by then never does. */
export function lookupQueue(patience: number): (lookUp: () => Promise<unknown>) => Promise<unknown> {
  const waiting = new Set<() => void>();
  let running = 0;

  function advance(): void {
    for (const begin of waiting) {
      if (running >= MOST_AT_ONCE) return;
      waiting.delete(begin);
      running++;
      begin();
    }
  }

  return (lookUp) => {
    let begin!: () => void;
    const answer = new Promise<void>((resolve) => waiting.add((begin = resolve))).then(lookUp).finally(() => {
      running--;
      advance();
    });
    advance();
    return answeredWithin(answer, patience).finally(() => waiting.delete(begin));
  };
}
