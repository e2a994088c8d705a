import type { Role } from '../admin/daemon-role.js';
import { readCollectorHealth } from '../admin/health.js';
import { report } from '../admin/report.js';
import { hasCode, messageOf, SpoolgcError } from '../core/errors.js';
import { SECOND } from '../core/time.js';
import type { Context } from '../store/context.js';
import { readMovedTo } from '../store/status.js';
import { DASHBOARD_FILES } from './dashboard/files.js';
import { dashboardReads } from './dashboard/reads.js';
import { METRICS_TYPE, type Metrics } from './metrics.js';
import { SharedRead } from './shared-read.js';

export interface Reply {
  readonly status: number;
  readonly type: string;
  readonly body: string | Buffer;
}

export interface HttpRoute {
  /** Needs no token, and takes any Host. */
  readonly isProbe?: boolean;
  answer(query: URLSearchParams): Reply | Promise<Reply>;
}

export function plain(status: number, text: string): Reply {
  return { status, type: 'text/plain; charset=utf-8', body: `${text}\n` };
}

export function json(status: number, value: unknown): Reply {
  return { status, type: 'application/json', body: JSON.stringify(value) };
}

function statusOf(error: unknown): number {
  if (hasCode(error, 'INVALID_ARGUMENT', 'LIMIT_EXCEEDED')) return 400;
  return hasCode(error, 'UNKNOWN_HOLDER', 'UNKNOWN_SUBSCRIPTION') ? 404 : 503;
}

async function resultOrError(read: () => Promise<unknown>): Promise<Reply> {
  try {
    return json(200, await read());
  } catch (error) {
    const hint = error instanceof SpoolgcError ? error.hint : undefined;
    return json(statusOf(error), { error: messageOf(error), hint });
  }
}

/** The read-only paths of one store: its probes, its metrics and its dashboard. */
export function routesFor(store: Context, role: () => Role, metrics: Metrics): Map<string, HttpRoute> {
  const { db } = store;
  const latestReport = new SharedRead(() => report(store), SECOND, 5 * SECOND);
  const latestHealth = new SharedRead(
    () =>
      db.read(function* (tx) {
        return { ...(yield* readCollectorHealth(tx)), movedTo: yield* readMovedTo(tx) };
      }),
    SECOND / 4,
    2 * SECOND,
  );

  // Anyone may ask, so the answer names no address and quotes no error.
  async function health(): Promise<Reply> {
    const found = await latestHealth.get().catch(() => undefined);
    if (!found || role() === 'cut off') return plain(503, 'The database is unreachable, or refuses writes.');
    // A seal leaves the lease writable, so the role does not show it.
    if (found.movedTo !== undefined) return plain(503, 'The store has moved, and refuses writes.');
    if (role() === 'standby') return plain(200, 'ok, standing by');
    return found.problem === undefined
      ? plain(200, 'ok')
      : plain(503, 'No pass of the collector has succeeded lately.');
  }

  async function scrape(): Promise<Reply> {
    const figures = await latestReport.get().catch(() => undefined);
    // A report can fail or be slow on a database that is well.
    const answer = figures ?? (await latestHealth.get().catch(() => undefined));
    const body = await metrics.render(role(), figures, answer !== undefined);
    return { status: 200, type: METRICS_TYPE, body };
  }

  return new Map<string, HttpRoute>([
    ['/livez', { isProbe: true, answer: () => plain(200, 'ok') }],
    ['/healthz', { isProbe: true, answer: health }],
    ['/metrics', { answer: scrape }],
    ...[...dashboardReads(store, role, () => latestReport.get())].map(([name, read]): [string, HttpRoute] => [
      `/api/${name}`,
      { answer: (query) => resultOrError(() => read(query)) },
    ]),
    ...DASHBOARD_FILES,
  ]);
}
