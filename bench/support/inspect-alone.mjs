// One exact report or one check in a process of its own, to show its time and peak memory.
import { openStore } from 'spoolgc';
import { peakMegabytes } from './peak-memory.mjs';

const [address, what] = process.argv.slice(2);
const store = await openStore(address);
const start = performance.now();
const result = await (what === 'check' ? store.check() : store.report({ exact: true }));
if (!(result.ok ?? result.exact)) throw new Error(JSON.stringify(result));
console.log(JSON.stringify({ ms: performance.now() - start, megabytes: peakMegabytes() }));
await store.close();
