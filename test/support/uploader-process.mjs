// Publishes large messages to the topic `t` until it is killed. It prints a line for each megabyte that the
// store takes, and for each publish that is confirmed. Arguments: ADDRESS NAME MEGABYTES
import { writeSync } from 'node:fs';
import { openStore } from 'spoolgc';
import { largeMessage } from './large-message.mjs';

const [address, name, megabytes] = process.argv.slice(2);
// Not buffered, so a kill loses no line.
const print = (line) => writeSync(1, `${line}\n`);

const store = await openStore(address);
for (let serial = 0; ; serial++) {
  const message = largeMessage(`${name} ${serial}`, Number(megabytes), () => print('megabyte'));
  print(`confirmed ${(await store.publish('t', message)).id}`);
}
