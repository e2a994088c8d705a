import type { Role } from '../../admin/daemon-role.js';
import { readHolderDetails } from '../../admin/holder-details.js';
import { refcounts, type RefcountsOptions } from '../../admin/refcounts.js';
import type { Report } from '../../admin/report.js';
import { trace } from '../../admin/trace.js';
import { checkFields } from '../../core/arguments.js';
import { SpoolgcError } from '../../core/errors.js';
import { SECOND } from '../../core/time.js';
import { listSuspended } from '../../delivery/suspended.js';
import type { Context } from '../../store/context.js';
import { parseFilter } from '../filter.js';
import { SharedRead } from '../shared-read.js';
import { searchHolders } from './holders.js';
import { lookupQueue } from './lookup-queue.js';
import { describeMessage, PAGE, SCAN_LIMIT, searchMessages } from './messages.js';
import { readStatus } from './status.js';
import { summariseSuspended } from './suspended.js';

const PATIENCE = 5 * SECOND;
const SUSPENDING_SHOWN = 50;
const SUSPENDED_SHOWN = 10;

type Given = Partial<Record<string, string>>;
type Read = (query: URLSearchParams) => Promise<unknown>;

/** The data of the dashboard's views, by the name under `/api/`. None of it has the bytes of a part. */
export function dashboardReads(
  store: Context,
  role: () => Role,
  latestReport: () => Promise<Report>,
): Map<string, Read> {
  const enqueue = lookupQueue(PATIENCE);
  /** A form sends its empty fields too. */
  const lookup =
    (names: string[], read: (given: Given) => Promise<unknown>): Read =>
    async (query) => {
      const given = Object.fromEntries([...query].filter(([, value]) => value !== ''));
      checkFields(given, 'The query', names);
      return enqueue(() => read(given));
    };
  const status = new SharedRead(
    async () => readStatus(store, await latestReport(), role()),
    SECOND,
    PATIENCE,
  );

  const reads: Record<string, Read> = {
    status: () => status.get(),
    holders: lookup(['search', 'sort', 'order', 'page'], async (given) =>
      searchHolders(await latestReport(), given),
    ),
    holder: lookup(['name'], async ({ name = '' }) => {
      const report = await latestReport();
      return store.db.snapshot((tx) => readHolderDetails(tx, report, name));
    }),
    messages: lookup(['holder', 'topic', 'state', 'filter', 'since', 'until', 'order', 'after'], (given) =>
      searchMessages(store, given),
    ),
    message: lookup(['id'], ({ id = '' }) => describeMessage(store, id.trim())),
    trace: lookup(['filter', 'after'], ({ filter, after }) =>
      trace(store, { filter: parseFilter(filter), after, limit: PAGE }),
    ),
    refcounts: lookup(['stage', 'count', 'after'], ({ stage, count, after }) => {
      // With neither, the library would sum up the whole store.
      if (stage === undefined && count === undefined)
        throw new SpoolgcError('INVALID_ARGUMENT', 'Say which counts to list.', 'Give a stage or a count.');
      const options = { stage, count: count && Number(count), after, limit: PAGE, scanLimit: SCAN_LIMIT };
      return refcounts(store, options as RefcountsOptions);
    }),
    suspended: lookup(['subscription'], async ({ subscription }) =>
      subscription === undefined
        ? summariseSuspended(store, await latestReport(), SUSPENDING_SHOWN)
        : { oldest: await listSuspended(store, { subscription, limit: SUSPENDED_SHOWN }) },
    ),
  };
  return new Map(Object.entries(reads));
}
