import { once } from 'node:events';
import type { Logger } from 'pino';
import { checkReplicas } from '../../batch/throttle.js';
import { resolveSchedules } from '../../daemon/schedules.js';
import type { CollectorOptions, Store } from '../../index.js';
import type { Listening } from '../config/plan.js';

/** Serves a store that is open until `stop` aborts. */
export async function serveOne(
  store: Store,
  { collector, listening }: { collector: CollectorOptions; listening: Listening | undefined },
  logger: Logger,
  stop: AbortSignal,
): Promise<void> {
  await checkReplicas(store.context.db, collector);
  const schedules = [...resolveSchedules(undefined, collector.schedules)];
  logger.info(
    { store: store.name, schedules: Object.fromEntries(schedules.map(([job, cron]) => [job.name, cron])) },
    'started',
  );
  const daemon = store.startCollector({ ...collector, logger });
  if (listening) {
    const { address, ...tokens } = listening;
    logger.info({ url: await daemon.listen(address, tokens) }, 'listening');
  }
  if (!stop.aborted) await once(stop, 'abort');
  logger.info({ signal: stop.reason as string }, 'stopping');
  await store.close();
  logger.info('stopped');
}
