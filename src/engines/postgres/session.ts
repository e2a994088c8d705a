import type { Socket } from 'node:net';
import type { Client } from 'pg';
import { sumOf } from '../../core/collections.js';
import { hasCode } from '../../core/errors.js';
import { MiB } from '../../core/limits.js';
import { IDLE_TIMEOUT, type Executor, type Outcome } from '../../db/database.js';
import { commitUnknown } from '../../db/failures.js';
import { raw, sql, type Sql } from '../../db/sql.js';
import { cutIfSilent, SILENCE_LIMIT } from '../silence.js';
import { postgresFailure } from './errors.js';
import type { Renderer, Statement } from './executor.js';
import { Pipeline, type PreparedStatements } from './pipeline.js';

/** All that the store's own statements rely on. A queue's statistics are stale, so the planner is left no choice. */
const SETTINGS = {
  lock_timeout: '2s',
  statement_timeout: '0',
  idle_in_transaction_session_timeout: `${IDLE_TIMEOUT}s`,
  bytea_output: 'hex',
  enable_seqscan: 'off',
  enable_bitmapscan: 'off',
  enable_hashjoin: 'off',
  enable_mergejoin: 'off',
  enable_material: 'off',
  enable_memoize: 'off',
  join_collapse_limit: '1',
  plan_cache_mode: 'force_generic_plan',
  max_parallel_workers_per_gather: '0',
  jit: 'off',
};

function setting(settings: Record<string, string>, isLocal: boolean): Sql {
  const calls = Object.entries(settings).map(
    ([name, value]) => `set_config('${name}', '${value}', ${String(isLocal)})`,
  );
  return raw(`SELECT ${calls.join(', ')}`);
}

export const SET_FOR_TRANSACTION = setting(SETTINGS, true);
export const SET_FOR_SESSION = setting(
  { ...SETTINGS, default_transaction_isolation: 'read committed' },
  false,
);

/** Queued statements are sent once their values have this many bytes. */
const QUEUE_BYTES = 4 * MiB;

export function socketOf(client: Client): Socket {
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- pg's types say Duplex of its socket
  return client.connection.stream as Socket;
}

export interface SessionOptions {
  /** The address, without its password. */
  readonly store: string;
  readonly renderer: Renderer;
  /** Left out behind a pooler, where each transaction may be on another connection to the server. */
  readonly prepared?: PreparedStatements | undefined;
  readonly silenceLimit?: number | undefined;
}

/**
 * One use of one of the store's own connections. Statements whose outcome nobody reads wait in a queue, and travel
 * with the next one that is read, or with the COMMIT.
 */
export class PostgresSession implements Executor {
  /** Whether the connection is unfit for another use. */
  broken = false;
  private queued: Statement[] = [];
  private queuedBytes = 0;

  constructor(
    private readonly client: Client,
    private readonly options: SessionOptions,
  ) {}

  run(statement: Sql): Promise<Outcome> {
    this.queued.push(this.options.renderer.render(statement));
    return this.flush();
  }

  queue(statement: Sql): Promise<Outcome> | undefined {
    const rendered = this.options.renderer.render(statement);
    this.queued.push(rendered);
    this.queuedBytes += sumOf(rendered.values, ({ length }) => length);
    return this.queuedBytes > QUEUE_BYTES ? this.flush() : undefined;
  }

  async commit(): Promise<void> {
    try {
      await this.run(sql`COMMIT`);
    } catch (error) {
      throw hasCode(error, 'UNREACHABLE') ? commitUnknown(this.options.store, error) : error;
    }
  }

  async rollBack(): Promise<void> {
    [this.queued, this.queuedBytes] = [[], 0];
    if (!this.broken) await this.run(sql`ROLLBACK`).catch(() => (this.broken = true));
  }

  private async flush(): Promise<Outcome> {
    const { client, queued } = this;
    const { store, prepared, silenceLimit = SILENCE_LIMIT } = this.options;
    [this.queued, this.queuedBytes] = [[], 0];
    const watchdog = cutIfSilent(socketOf(client), silenceLimit);
    try {
      return await new Promise((resolve, reject) =>
        client.query(new Pipeline(queued, prepared, resolve, reject)),
      );
    } catch (error) {
      const failure = postgresFailure(error, store);
      // After a failover, only a new connection reaches the server that takes writes.
      if (hasCode(failure, 'UNREACHABLE', 'READ_ONLY')) this.broken = true;
      throw failure;
    } finally {
      clearInterval(watchdog);
    }
  }
}
