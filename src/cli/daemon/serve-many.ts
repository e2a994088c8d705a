import { once, setMaxListeners } from 'node:events';
import type { Logger } from 'pino';
import { SECOND, settlesWithin } from '../../core/time.js';
import { errorFields } from '../../daemon/logger.js';
import { parseEndpoint } from '../../http/access.js';
import { DASHBOARD_FILES } from '../../http/dashboard/files.js';
import { overviewRoutes } from '../../http/overview.js';
import type { HttpRoute } from '../../http/routes.js';
import { serve } from '../../http/server.js';
import type { Listening, Plan } from '../config/plan.js';
import { ServedStore } from './served-store.js';

/** A batch takes a fraction of this. What is cut short is rolled back, and the lease runs out by itself. */
const STOP_GRACE = 3 * SECOND;

function listen({ address, token, apiTokens }: Listening, stores: readonly ServedStore[], logger: Logger) {
  return serve(parseEndpoint(address, token), {
    token,
    apiTokens,
    logger,
    root: { routes: new Map<string, HttpRoute>([...DASHBOARD_FILES, ...overviewRoutes(stores)]) },
    stores: new Map(stores.map((store) => [store.name, store.site])),
  });
}

async function withinGrace({ logger }: ServedStore, step: Promise<void>, ifLate: string): Promise<void> {
  const logged = step.catch((error: unknown) => logger.error(errorFields(error), 'cannot close the store'));
  if (!(await settlesWithin(logged, STOP_GRACE))) logger.warn({}, ifLate);
}

/** Serves the stores of a config file until `stop` aborts. Connections that hang may be left open. */
export async function serveMany(plan: Plan, logger: Logger, stop: AbortSignal): Promise<void> {
  const stores: ServedStore[] = [];
  for (const one of plan.stores)
    stores.push(new ServedStore(one, logger.child({ store: one.name }, { level: one.logLevel }), stores));
  logger.info({ stores: stores.length }, 'started');
  const server = plan.listening && (await listen(plan.listening, stores, logger));
  if (server) logger.info({ url: server.url }, 'listening');
  // Each store that waits to be tried again listens to it.
  setMaxListeners(0, stop);
  for (const store of stores) void store.start(stop);

  if (!stop.aborted) await once(stop, 'abort');
  logger.info({ signal: stop.reason as string }, 'stopping');
  const isSilent = `the database did not answer within ${STOP_GRACE / SECOND} s; stopping without it`;
  // The leases go at once, while requests that are running still need the stores open.
  await Promise.all([
    server?.close(),
    ...stores.map((store) => withinGrace(store, store.stopCollecting(), isSilent)),
  ]);
  const isUnwritten = 'the store did not close in time; messages that were only in memory are lost';
  await Promise.all(stores.map((store) => withinGrace(store, store.close(), isUnwritten)));
  logger.info('stopped');
}
