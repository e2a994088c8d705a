// Preloaded, it stops the clock of a process at CLOCK_START, and moves it on to each time that comes as a line
// of input. It answers with the number of timers that have fired so far.
// Only the scheduler's timers follow this clock. The lease goes by the database's, which is real.
import { writeSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { fakeDate } from './fake-date.mjs';

let now = Date.parse(process.env.CLOCK_START);
fakeDate(() => now);

const timers = new Set();
const { setTimeout: setRealTimeout, clearTimeout: clearRealTimeout } = globalThis;
globalThis.setTimeout = (action, delay, ...args) => {
  const caller = new Error().stack.split('\n')[2];
  if (!caller.includes('node-cron')) return setRealTimeout(action, delay, ...args);
  const timer = { action, due: now + Math.max(1, delay) };
  timers.add(timer);
  return timer;
};
globalThis.clearTimeout = (timer) => timers.delete(timer) || clearRealTimeout(timer);

let fired = 0;
createInterface(process.stdin).on('line', (line) => {
  const target = Date.parse(line);
  for (;;) {
    const [next] = [...timers].sort((a, b) => a.due - b.due);
    if (!next || next.due > target) break;
    timers.delete(next);
    now = next.due;
    fired++;
    next.action();
  }
  now = target;
  writeSync(1, `${fired}\n`);
});
