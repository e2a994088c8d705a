// A worker of the subscription `billing`, in a process of its own. It prints each body as its handler is under way.
// On SIGTERM it stops, and must then end by itself. Arguments: ADDRESS HANDLER [OPTIONS_AS_JSON]
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { openStore } from 'spoolgc';

const [address, handlerName, options = '{}'] = process.argv.slice(2);
// Not buffered, so a kill loses no line.
const print = (line) => writeSync(1, `${line}\n`);
const insert = `INSERT INTO effects (body) VALUES (${address.startsWith('postgres') ? '$1' : '?'})`;

const handlers = {
  async hang(delivery) {
    print(`began ${await delivery.text()}`);
    await new Promise(() => {});
  },
  /** The body `fatal` ends the process, while the others are still at work. */
  async crash(delivery) {
    const body = await delivery.text();
    await sleep(body === 'fatal' ? 20 : 100);
    if (body === 'fatal') process.kill(process.pid, 'SIGKILL');
    print(`finished ${body}`);
  },
  async block(delivery, { connection }) {
    const body = await delivery.text();
    print(`began ${body}`);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1_500);
    await sleep(1);
    await connection?.query(insert, [body]);
  },
  async bill(delivery, { connection }) {
    const body = await delivery.text();
    if (connection) {
      await (connection.query ? connection.query(insert, [body]) : connection.prepare(insert).run(body));
      await store.publish('invoices', { body }, { connection });
    }
    print(`began ${body}`);
    if (delivery.attempt === 1 && delivery.properties.isFatal) process.kill(process.pid, 'SIGKILL');
    await sleep(2);
    print(`finished ${body}`);
  },
};

const store = await openStore(address);
const worker = store.work('billing', handlers[handlerName], JSON.parse(options));
process.once('SIGTERM', async () => {
  await worker.stop();
  await store.close();
  print('closed');
});
