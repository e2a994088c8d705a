import type { Role } from '../admin/daemon-role.js';
import { sumOf } from '../core/collections.js';
import { messageOf, SpoolgcError } from '../core/errors.js';
import { METRICS_TYPE, renderMetrics, type LabelledMetrics, type Metrics } from './metrics.js';
import { json, plain, type HttpRoute, type Reply } from './routes.js';
import type { Look } from './store-watch.js';

/** One of a daemon's many stores, open or not. */
export interface Member {
  readonly name: string;
  /** Without the password. */
  readonly address: string;
  readonly role: Role;
  readonly metrics: Metrics;
  /** Why it cannot be opened, or its lease cannot be written. */
  readonly trouble: unknown;
  look(): Promise<Look>;
  health(): Promise<Reply>;
}

export function errorInWords(error: unknown): { error: string; code?: string } {
  return error instanceof SpoolgcError
    ? { error: `${error.message} ${error.hint}`, code: error.code }
    : { error: messageOf(error) };
}

async function summaryOf(member: Member) {
  const { databaseAnswers, report, error } = await member.look();
  const { name, address, role, trouble } = member;
  const failure = databaseAnswers ? trouble : (error ?? trouble);
  const state = (): string => {
    if (failure) return 'down';
    if (error) return 'slow';
    if (!report || role === 'starting') return 'starting';
    return report.alarms.length > 0 ? 'alarm' : 'ok';
  };
  const cause = failure ?? error;
  return {
    name,
    address,
    state: state(),
    role,
    ...(cause ? errorInWords(cause) : {}),
    ...(report && {
      verdict: report.verdict,
      alarms: report.alarms,
      messages: report.messages,
      bytes: report.bytes,
      suspended: sumOf(report.holders, (holder) => holder.suspended ?? 0),
      lastPassAt: report.collector.lastPassAt,
    }),
  };
}

export function metricsRoute(members: readonly Member[]): HttpRoute {
  return {
    async answer() {
      const stores = members.map(async (member): Promise<LabelledMetrics> => {
        const { report, databaseAnswers } = await member.look();
        return [{ store: member.name }, member.metrics.collect(member.role, report, databaseAnswers)];
      });
      return { status: 200, type: METRICS_TYPE, body: await renderMetrics(await Promise.all(stores)) };
    },
  };
}

/** A failed probe takes the whole daemon out of service, so one healthy store is enough to pass it. */
function health(members: readonly Member[]): Promise<Reply> {
  const healthy = members.map(async (member) => {
    if ((await member.health()).status !== 200) throw new Error('unhealthy');
  });
  return Promise.any(healthy).then(
    () => plain(200, 'ok'),
    () => plain(503, 'No store is healthy.'),
  );
}

export const LIVENESS: HttpRoute = { isProbe: true, answer: () => plain(200, 'ok') };

/** What a daemon with many stores says about all of them. */
export function overviewRoutes(members: readonly Member[]): [string, HttpRoute][] {
  const list = async () => json(200, { stores: await Promise.all(members.map(summaryOf)) });
  return [
    ['/livez', LIVENESS],
    ['/healthz', { isProbe: true, answer: () => health(members) }],
    ['/metrics', metricsRoute(members)],
    ['/api/stores', { answer: list }],
  ];
}
