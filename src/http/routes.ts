import type { Role } from '../admin/daemon-role.js';
import { readCollectorHealth } from '../admin/health.js';
import { report } from '../admin/report.js';
import { hasCode, messageOf, SpoolgcError } from '../core/errors.js';
import { SECOND } from '../core/time.js';
import type { Context } from '../store/context.js';
import { readMovedTo } from '../store/status.js';
import { cached } from './cached.js';
import { DASHBOARD_FILES } from './dashboard/files.js';
import { dashboardReads } from './dashboard/reads.js';
import type { Metrics } from './metrics.js';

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

function statusOf(error: unknown): number {
  if (hasCode(error, 'INVALID_ARGUMENT', 'LIMIT_EXCEEDED')) return 400;
  return hasCode(error, 'UNKNOWN_HOLDER', 'UNKNOWN_SUBSCRIPTION') ? 404 : 503;
}

async function json(read: () => Promise<unknown>): Promise<Reply> {
  const reply = (status: number, value: unknown) => ({
    status,
    type: 'application/json',
    body: JSON.stringify(value),
  });
  try {
    return reply(200, await read());
  } catch (error) {
    const hint = error instanceof SpoolgcError ? error.hint : undefined;
    return reply(statusOf(error), { error: messageOf(error), hint });
  }
}

export function routesFor(store: Context, role: () => Role, metrics: Metrics): Map<string, HttpRoute> {
  const { db } = store;
  const latestReport = cached(() => report(store), SECOND, 5 * SECOND);
  const latestHealth = cached(
    () =>
      db.read(function* (tx) {
        return { ...(yield* readCollectorHealth(tx)), movedTo: yield* readMovedTo(tx) };
      }),
    SECOND / 4,
    2 * SECOND,
  );

  // Anyone may ask, so the answer names no address and quotes no error.
  async function health(): Promise<Reply> {
    const found = await latestHealth().catch(() => undefined);
    if (!found || role() === 'cut off') return plain(503, 'The database is unreachable, or refuses writes.');
    // A seal leaves the lease writable, so the role does not show it.
    if (found.movedTo !== undefined) return plain(503, 'The store has moved, and refuses writes.');
    if (role() === 'standby') return plain(200, 'ok, standing by');
    return found.problem === undefined
      ? plain(200, 'ok')
      : plain(503, 'No pass of the collector has succeeded lately.');
  }

  async function scrape(): Promise<Reply> {
    const figures = await latestReport().catch(() => undefined);
    // A report can fail or be slow on a database that is well.
    const answer = figures ?? (await latestHealth().catch(() => undefined));
    const body = await metrics.render(role(), figures, answer !== undefined);
    return { status: 200, type: metrics.contentType, body };
  }

  return new Map<string, HttpRoute>([
    ['/livez', { isProbe: true, answer: () => plain(200, 'ok') }],
    ['/healthz', { isProbe: true, answer: health }],
    ['/metrics', { answer: scrape }],
    ...[...dashboardReads(store, role, latestReport)].map(([name, read]): [string, HttpRoute] => [
      `/api/${name}`,
      { answer: (query) => json(() => read(query)) },
    ]),
    ...DASHBOARD_FILES,
  ]);
}
