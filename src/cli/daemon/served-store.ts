import type { Role } from '../../admin/daemon-role.js';
import { checkReplicas } from '../../batch/throttle.js';
import { messageOf, SpoolgcError } from '../../core/errors.js';
import { backoff, SECOND, sleep } from '../../core/time.js';
import type { Daemon } from '../../daemon/daemon.js';
import { errorFields, type Logger } from '../../daemon/logger.js';
import { DASHBOARD_FILES } from '../../http/dashboard/files.js';
import { Metrics } from '../../http/metrics.js';
import { errorInWords, LIVENESS, metricsRoute, type Member } from '../../http/overview.js';
import { plain, type HttpRoute, type Reply } from '../../http/routes.js';
import type { Site } from '../../http/server.js';
import { StoreWatch, type Look } from '../../http/store-watch.js';
import { openStore, type Store } from '../../index.js';
import type { StorePlan } from '../config/plan.js';

const LONGEST_RETRY_WAIT = 15 * SECOND;
/** Opening a store, or taking its lease, counts as stuck after this long. */
const STUCK_AFTER = 3 * SECOND;
/** A fifth of the library's defaults, since a daemon has them once for each store. */
const BUFFERS = { discardable: '8 MB', cached: '2 MB' };

/** One store of a config file. It is opened in the background, again and again until that works. */
export class ServedStore implements Member {
  readonly name: string;
  readonly address: string;
  private open: { store: Store; daemon: Daemon; watch: StoreWatch } | undefined;
  private failure: unknown;
  private hasStopped = false;
  private lastProgress = performance.now();
  private routes: ReadonlyMap<string, HttpRoute> = this.routesWhileClosed();

  constructor(
    private readonly plan: StorePlan,
    readonly logger: Logger,
    /** All the daemon's stores, this one among them. */
    private readonly all: readonly ServedStore[],
  ) {
    this.name = plan.name;
    this.address = plan.shownAddress;
  }

  get role(): Role {
    return this.open?.daemon.role ?? (this.failure ? 'cut off' : 'starting');
  }

  get metrics(): Metrics {
    return this.open?.daemon.metrics ?? new Metrics();
  }

  get trouble(): unknown {
    if (this.failure) return this.failure;
    if (this.role === 'cut off')
      return new SpoolgcError(
        'WRITE_FAILED',
        'The lease cannot be written.',
        "The daemon's log has the cause.",
      );
    if (this.role !== 'starting' || performance.now() - this.lastProgress < STUCK_AFTER) return undefined;
    return this.open
      ? new SpoolgcError(
          'LOCK_TIMEOUT',
          'The lease cannot be taken.',
          'Look for a transaction that locks the store.',
        )
      : new SpoolgcError('UNREACHABLE', 'The database is locked, or does not answer.', 'Check it.');
  }

  get site(): Site {
    const routes = () => this.routes;
    return {
      get routes() {
        return routes();
      },
      store: () => {
        if (this.open) return this.open.store;
        // Any API token may ask, so the cause, which names the database, stays in the log and the overview.
        throw new SpoolgcError('UNREACHABLE', `The store ${this.name} is not open.`, 'Try again soon.');
      },
      apiTokens: this.plan.apiTokens,
    };
  }

  async look(): Promise<Look> {
    return (await this.open?.watch.look()) ?? { databaseAnswers: false };
  }

  async health(): Promise<Reply> {
    const probe = this.open?.daemon.site.routes.get('/healthz');
    return (await probe?.answer(new URLSearchParams())) ?? plain(503, 'The store is not open.');
  }

  /** Resolves once the store is open, or `stop` has aborted. */
  async start(stop: AbortSignal): Promise<void> {
    for (let attempt = 1; !stop.aborted; attempt++) {
      try {
        await this.tryOpening(stop);
        return;
      } catch (error) {
        const isNews = this.failure === undefined || messageOf(error) !== messageOf(this.failure);
        this.logger[isNews ? 'error' : 'debug'](errorFields(error), 'cannot open the store; trying on');
        this.failure = error;
      }
      await sleep(backoff(attempt, SECOND / 4, LONGEST_RETRY_WAIT), stop);
    }
  }

  /** Finishes the current batch, and gives up the lease. */
  async stopCollecting(): Promise<void> {
    await this.open?.daemon.stop();
    this.hasStopped = true;
  }

  /** Writes what waits in memory. Closing would first wait for a collector that is stuck. */
  async close(): Promise<void> {
    await (this.hasStopped ? this.open?.store.close() : this.open?.store.flush());
  }

  private async tryOpening(stop: AbortSignal): Promise<void> {
    const { address, connections, collector } = this.plan;
    const store = await openStore(address, { connections, buffers: BUFFERS });
    try {
      await checkReplicas(store.context.db, collector);
      this.refuseTwin(store);
      if (!stop.aborted) this.adopt(store);
    } finally {
      if (!this.open) await store.close();
    }
  }

  /** Otherwise one tenant's token could reach another's messages. */
  private refuseTwin({ context }: Store): void {
    const twin = this.all.find(({ open }) => open?.store.context.key === context.key);
    if (!twin) return;
    const message = `${this.name} is the same store as ${twin.name}, by another address.`;
    throw new SpoolgcError('INVALID_ADDRESS', message, 'Keep one of them in the config file.');
  }

  private adopt(store: Store): void {
    const { logger } = this;
    store.on('error', (error) => logger.error(errorFields(error), 'a write in the background failed'));
    const daemon = store.startCollector({ ...this.plan.collector, logger });
    this.open = { store, daemon, watch: new StoreWatch(store.context) };
    this.routes = new Map([...daemon.site.routes, ['/metrics', metricsRoute([this])]]);
    this.failure = undefined;
    this.lastProgress = performance.now();
    logger.info({ address: this.address, schedules: this.plan.collector.schedules }, 'opened');
  }

  private routesWhileClosed(): Map<string, HttpRoute> {
    const status = (): Reply => ({
      status: 503,
      type: 'application/json',
      body: JSON.stringify(errorInWords(this.trouble ?? 'The store is being opened.')),
    });
    return new Map<string, HttpRoute>([
      ...DASHBOARD_FILES,
      ['/livez', LIVENESS],
      ['/healthz', { isProbe: true, answer: () => this.health() }],
      ['/metrics', metricsRoute([this])],
      ['/api/status', { answer: status }],
    ]);
  }
}
