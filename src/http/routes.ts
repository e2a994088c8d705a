import { readFile } from 'node:fs/promises';
import type { Role } from '../admin/daemon-role.js';
import { readCollectorHealth } from '../admin/health.js';
import { readHistory } from '../admin/history.js';
import { readRuns } from '../admin/job-runs.js';
import { report, type Report } from '../admin/report.js';
import { why } from '../admin/why.js';
import { hasCode, messageOf } from '../core/errors.js';
import { packageFile } from '../core/package.js';
import { SECOND } from '../core/time.js';
import { sql } from '../db/sql.js';
import { listSuspended } from '../delivery/suspended.js';
import type { Context } from '../store/context.js';
import { readMovedTo } from '../store/status.js';
import { cached } from './cached.js';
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

async function json(read: () => Promise<unknown>): Promise<Reply> {
  const reply = (status: number, value: unknown) => ({
    status,
    type: 'application/json',
    body: JSON.stringify(value),
  });
  try {
    return reply(200, await read());
  } catch (error) {
    return reply(hasCode(error, 'INVALID_ARGUMENT') ? 400 : 503, { error: messageOf(error) });
  }
}

function file(name: string, type: string): HttpRoute {
  return {
    answer: async () => ({
      status: 200,
      type: `${type}; charset=utf-8`,
      body: await readFile(packageFile(`dashboard/${name}`)),
    }),
  };
}

const HOLDERS_ON_DASHBOARD = 12;

/** Each open page asks every other second, and a store can have any number of holders and topics. */
function forDashboard({ holders, ...rest }: Report) {
  return {
    ...rest,
    holders: holders.slice(0, HOLDERS_ON_DASHBOARD),
    holderCount: holders.length,
    topics: undefined,
  };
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
  const latestStatus = cached(
    async () => ({
      store: db.name,
      role: role(),
      report: forDashboard(await latestReport()),
      history: await db.read(readHistory),
      suspended: await listSuspended(store, { limit: 5 }),
      runs: await db.read((tx) => readRuns(tx, sql`r.job IN ('rollup', 'purge') OR r.error IS NOT NULL`, 8)),
    }),
    SECOND,
    5 * SECOND,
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
    ['/api/status', { answer: () => json(latestStatus) }],
    ['/api/why', { answer: (query) => json(() => why(store, query.get('id')?.trim() ?? '')) }],
    ['/', file('index.html', 'text/html')],
    ['/style.css', file('style.css', 'text/css')],
    ...['app', 'chart', 'dom', 'format', 'sections'].map((name): [string, HttpRoute] => [
      `/${name}.js`,
      file(`${name}.js`, 'text/javascript'),
    ]),
  ]);
}
