// Archives what waits and purges it, in a process of its own, so that its peak memory is the archiver's.
import { openStore } from 'spoolgc';
import { peakMegabytes } from './peak-memory.mjs';

const store = await openStore(process.argv[2]);
const start = performance.now();
const { archived } = (await store.runJob('archive')).figures;
const purged = (await store.purge()).messages;
console.log(JSON.stringify({ ms: performance.now() - start, megabytes: peakMegabytes(), archived, purged }));
await store.close();
