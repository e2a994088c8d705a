// Streams one large part in and out and purges it, in a process of its own, to show its peak memory.
import { createHash, randomBytes } from 'node:crypto';
import { openStore } from 'spoolgc';
import { peakMegabytes } from './peak-memory.mjs';

const [address, megabytes] = process.argv.slice(2);
const [sent, read] = [createHash('sha1'), createHash('sha1')];

async function* data() {
  for (let n = 0; n < megabytes * 16; n++) {
    const chunk = randomBytes(62_500);
    sent.update(chunk);
    yield chunk;
  }
}

const store = await openStore(address, { migrate: true });
await store.subscribe('reader', { topic: 'bench', lease: '1h' });
await store.publish('bench', { parts: [{ name: 'large', data: data() }] });
const [delivery] = await store.receive('reader');
for await (const chunk of delivery.part('large').stream()) read.update(chunk);
await store.ack(delivery);
const { bytes } = await store.purge();
if (sent.digest('hex') !== read.digest('hex') || bytes !== megabytes * 1e6)
  throw new Error('The part changed.');
console.log(peakMegabytes());
await store.close();
