import type { Role } from '../../admin/daemon-role.js';
import { readHistory } from '../../admin/history.js';
import { readRuns } from '../../admin/job-runs.js';
import type { Report } from '../../admin/report.js';
import { withoutCommand } from '../../admin/verdict.js';
import { sql } from '../../db/sql.js';
import type { Context } from '../../store/context.js';
import { judgeCollector } from './collector-state.js';
import { mostPressing } from './holders.js';
import { summariseSuspended } from './suspended.js';

const HOLDERS_SHOWN = 12;
const SUSPENDING_SHOWN = 5;
const RUNS_SHOWN = 8;

/** What every open page asks for, every other second. A store can have any number of holders and topics. */
export async function readStatus(store: Context, report: Report, role: Role) {
  const { db } = store;
  const { state, alarms } = judgeCollector(report, role);
  return {
    store: db.name,
    role,
    collectorState: state,
    report: {
      ...report,
      finding: withoutCommand(report),
      alarms,
      holders: mostPressing(report, HOLDERS_SHOWN),
      holderCount: report.holders.length,
      topics: undefined,
    },
    history: await db.read(readHistory),
    suspended: await summariseSuspended(store, report, SUSPENDING_SHOWN),
    runs: await db.read((tx) =>
      readRuns(tx, sql`r.job IN ('rollup', 'purge') OR r.error IS NOT NULL`, RUNS_SHOWN),
    ),
  };
}
