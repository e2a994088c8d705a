// Times operations on a small and a large store, in a process of its own whose heap is limited.
import { JOBS } from '../../dist/jobs/index.js';
import { Run } from '../../dist/src/batch/run.js';
import { Metrics } from '../../dist/src/http/metrics.js';
import { openStore } from '../../dist/src/open-store.js';
import { raw } from '../../dist/src/db/sql.js';
import { peakMegabytes } from './peak-memory.mjs';

const stores = await Promise.all(process.argv.slice(2).map((address) => openStore(address)));

const OPERATIONS = {
  // As the daemon runs them.
  ...Object.fromEntries(
    JOBS.map((job) => [job.name, (store) => job.run(new Run(store.context.db), store.context)]),
  ),
  report: (store) => store.report(),
  'report --exact': (store) => store.report({ exact: true }),
  '/metrics': async (store) => new Metrics().render('owner', await store.report()),
  list: (store) => store.list(),
  topics: (store) => store.topics(),
  suspended: (store) => store.suspended(),
};

async function measure(name, store) {
  // The job would find its last sample young enough.
  if (name === 'sample')
    await store.context.db.transaction((tx) => tx.defer(raw('DELETE FROM spoolgc_notes')));
  const start = performance.now();
  let [tick, stall] = [start, 0];
  const onTick = () => ([tick, stall] = [performance.now(), Math.max(stall, performance.now() - tick)]);
  const timer = setInterval(onTick, 5);
  const result = await OPERATIONS[name](store);
  const ms = performance.now() - start;
  clearInterval(timer);
  onTick();
  if (result.findings || result.stoppedBy) throw new Error(`${name}: ${JSON.stringify(result)}`);
  return { ms, stall, figures: JOBS.some((job) => job.name === name) ? result : undefined };
}

process.on('message', async ({ name, store }) => {
  process.send({ ...(await measure(name, stores[store])), megabytes: peakMegabytes() });
});
process.on('disconnect', () => Promise.all(stores.map((store) => store.close())));
process.send('ready');
