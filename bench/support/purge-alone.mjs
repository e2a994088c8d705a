// One purge in a process of its own, so that its peak memory is the collector's.
import { openStore } from 'spoolgc';
import { peakMegabytes } from './peak-memory.mjs';

const store = await openStore(process.argv[2]);
const start = performance.now();
await store.purge();
console.log(JSON.stringify({ ms: performance.now() - start, megabytes: peakMegabytes() }));
await store.close();
