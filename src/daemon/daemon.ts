import { hostname } from 'node:os';
import type { Role } from '../admin/daemon-role.js';
import { checkVolume, type VolumeOptions } from '../admin/volume.js';
import { PACING_FIELDS, pacingOf, type Pacing, type PacingOptions } from '../batch/pacing.js';
import { checkFields, checkKey, checkName, optional } from '../core/arguments.js';
import { SECOND, settlesWithin } from '../core/time.js';
import { parseEndpoint, type ApiToken } from '../http/access.js';
import { Metrics } from '../http/metrics.js';
import { routesFor } from '../http/routes.js';
import { serve, type HttpServer, type Site } from '../http/server.js';
import type { Store } from '../open-store.js';
import type { Context } from '../store/context.js';
import { BrokerLoop } from './broker-loop.js';
import { checkLogger, defaultLogger, type Logger } from './logger.js';
import { Ownership } from './ownership.js';
import { Scheduler } from './scheduler.js';
import { resolveSchedules } from './schedules.js';

export interface CollectorOptions extends PacingOptions {
  /** A disk to watch. Past its fill level, the store counts as past its size mark. */
  volume?: VolumeOptions;
  /** When `rollup` runs, as a cron expression in UTC. Every 10 s by default. */
  schedule?: string;
  /** Cron expressions by job. Given one, `purge` no longer follows each `rollup`. */
  schedules?: Record<string, string>;
  /** This daemon's name in reports. The host's name by default. */
  engineId?: string;
  /** By default, warnings and errors go to stderr as JSON lines. */
  logger?: Logger;
}

export interface ListenOptions {
  /** The read-only token, for the dashboard and the metrics. It is needed beyond loopback. */
  token?: string | undefined;
  /** Without one, the HTTP API is off. */
  apiTokens?: readonly ApiToken[] | undefined;
}

/** How long `stop` waits for the current batch. */
const STOP_GRACE = 8 * SECOND;

/** The scheduled jobs, running in this process for as long as it holds the lease. */
export class Daemon {
  private readonly stopping = new AbortController();
  /** @internal */
  readonly metrics = new Metrics();
  private readonly servers: HttpServer[] = [];
  private readonly logger: Logger;
  private readonly pacing: Pacing;
  private readonly scheduler: Scheduler;
  private readonly ownership: Ownership;
  private readonly competing: Promise<void>;
  private readonly brokering: Promise<void>;
  #site: Site | undefined;
  private stopped: Promise<void> | undefined;

  /** @internal */
  constructor(
    private readonly store: Context,
    private readonly publicStore: Store,
    options: CollectorOptions,
  ) {
    checkFields(options, 'The options', [
      'schedule',
      'schedules',
      'engineId',
      'logger',
      'volume',
      ...PACING_FIELDS,
    ]);
    const schedules = resolveSchedules(options.schedule, options.schedules);
    const engineId = checkName(options.engineId ?? hostname(), 'engineId');
    const logger = checkLogger(options.logger ?? defaultLogger());
    const volume = optional(options.volume, 'volume', checkVolume);
    this.logger = logger;
    this.pacing = pacingOf(store.db, options);
    if (store.db.logsDeletedRows) {
      logger.warn(
        {},
        'this user may not set binlog_row_image, so each purge writes the deleted bodies to the binary log',
      );
    }
    this.scheduler = new Scheduler(store.db, {
      bookkeeping: store.bookkeeping,
      pacing: this.pacing,
      volume,
      schedules,
      engineId,
      logger,
      onRun: (job, result) => this.metrics.countRun(job, result),
    });
    this.ownership = new Ownership(store.db, engineId, logger, (term) => {
      this.scheduler.start(AbortSignal.any([term, this.stopping.signal]));
    });
    this.competing = this.ownership.compete(this.stopping.signal);
    this.brokering = new BrokerLoop(store, logger).run(this.stopping.signal);
  }

  /** @internal */
  get role(): Role {
    return this.ownership.role;
  }

  /** @internal */
  get site(): Site {
    return (this.#site ??= {
      routes: routesFor(this.store, () => this.role, this.metrics),
      store: () => this.publicStore,
    });
  }

  /** Serves the dashboard, the metrics, the probes and the API at `PORT` or `HOST:PORT`, and returns the URL. */
  async listen(address: string | number, options: ListenOptions = {}): Promise<string> {
    const { apiTokens } = checkFields(options, 'The options', ['token', 'apiTokens']);
    const token = optional(options.token, 'The token', checkKey);
    const endpoint = parseEndpoint(String(address), token);
    const server = await serve(endpoint, { token, apiTokens, logger: this.logger, root: this.site });
    this.servers.push(server);
    if (this.stopping.signal.aborted) await server.close();
    return server.url;
  }

  /** Finishes the current batch and gives up the lease. */
  stop(): Promise<void> {
    return (this.stopped ??= this.#windDown());
  }

  async #windDown(): Promise<void> {
    this.stopping.abort();
    const served = Promise.all(this.servers.map((server) => server.close()));
    const finished = Promise.all([this.competing, this.scheduler.idle()]).then(() => this.ownership.resign());
    if (!(await settlesWithin(Promise.allSettled([finished, this.brokering]), STOP_GRACE))) {
      this.logger.warn(
        {},
        `the database did not answer within ${STOP_GRACE / SECOND} s; stopping without it`,
      );
    }
    await served;
    await this.pacing.throttle.close();
    this.store.forget(this);
  }
}
