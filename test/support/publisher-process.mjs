// A publisher to the topic `orders`, in a process of its own. Arguments: ADDRESS OPTIONS_AS_JSON
// It takes a command on each line of its input, and answers each with a line of JSON.
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';

const { reliability, buffers, hasStuckWorker } = JSON.parse(process.argv[3]);
const store = await openStore(process.argv[2], { buffers });
const events = [];
store.on('error', ({ code }) => events.push(code));
if (hasStuckWorker)
  store.work('billing', () => new Promise(() => {}), { stopTimeout: 0 }).on('error', () => {});

let sent = 0;
let accepted = 0;
async function publish(count = 1, size = 0) {
  const failures = [];
  for (let left = count; left > 0; left--) {
    await store.publish('orders', { body: `order ${sent++}`.padEnd(size), reliability }).then(
      () => accepted++,
      ({ code }) => failures.push(code),
    );
  }
  return failures;
}

const commands = {
  publish,
  /** Publishes for as long as it can, and answers at once. */
  flood: (count, size) => void publish(count, size),
  async publishAndDie(count) {
    await publish(count);
    process.kill(process.pid, 'SIGKILL');
  },
  flush: () => store.flush(),
  async close() {
    await store.close();
    process.stdin.destroy();
  },
  async status() {
    // Buffers are freed a little after the collection that finds them dead.
    for (let round = 0; round < 2; round++) await sleep(10, globalThis.gc());
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return { accepted, events, stats: store.stats(), bytes: heapUsed + arrayBuffers };
  },
};

createInterface(process.stdin).on('line', async (line) => {
  const [name, ...args] = JSON.parse(line);
  const answer = await Promise.resolve(commands[name](...args)).catch(({ code }) => code);
  console.log(JSON.stringify(answer ?? null));
});
