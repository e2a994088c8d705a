import { report, type Report } from '../admin/report.js';
import { SpoolgcError } from '../core/errors.js';
import { MINUTE, SECOND } from '../core/time.js';
import { formatDuration } from '../core/units.js';
import { readClock } from '../store/clock.js';
import type { Context } from '../store/context.js';
import { SharedRead } from './shared-read.js';

/** The longest that one store may keep an answer about all of them waiting. */
const PATIENCE = 2 * SECOND;
/** While a report is late, the one before it stands in if it is no older than this. */
const OLDEST_FIGURES = 5 * MINUTE;

export interface Look {
  readonly databaseAnswers: boolean;
  readonly report?: Report | undefined;
  /** Why the report is missing or old. */
  readonly error?: unknown;
}

function late(what: string): SpoolgcError {
  return new SpoolgcError(
    'UNREACHABLE',
    `${what} in ${formatDuration(PATIENCE)}.`,
    'Check its load and its locks.',
  );
}

/** Looks at one store of many, and never for long. */
export class StoreWatch {
  private readonly ping: SharedRead<number>;
  private readonly figures: SharedRead<Report>;

  constructor(store: Context) {
    this.ping = new SharedRead(() => store.db.read(readClock), SECOND, PATIENCE);
    this.figures = new SharedRead(() => report(store), SECOND, PATIENCE);
  }

  async look(): Promise<Look> {
    const [hasAnswered, isCurrent] = await Promise.all([this.ping.refresh(), this.figures.refresh()]);
    const { at = 0, value, error } = this.figures.outcome ?? {};
    if (isCurrent && value && hasAnswered) return { databaseAnswers: true, report: value };
    const silence = hasAnswered ? this.ping.outcome?.error : late('The database has not answered');
    if (silence) return { databaseAnswers: false, error: silence };
    if (isCurrent) return { databaseAnswers: true, error };
    return {
      databaseAnswers: true,
      report: performance.now() - at < OLDEST_FIGURES ? value : undefined,
      error: late('The database answers, but has not given the figures'),
    };
  }
}
