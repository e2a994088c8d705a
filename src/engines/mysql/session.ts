import type { Connection } from 'mysql2/promise';
import { hasCode } from '../../core/errors.js';
import { KiB } from '../../core/limits.js';
import type { Executor, Outcome } from '../../db/database.js';
import { commitUnknown } from '../../db/failures.js';
import { sql, type Sql } from '../../db/sql.js';
import { cutIfSilent, SILENCE_LIMIT } from '../silence.js';
import { errnoOf, mysqlFailure } from './errors.js';
import { cannotPrepare, mysqlPacket, outcomeOf, send, type Packet } from './executor.js';
import { socketOf } from './socket.js';

/** Queued statements are sent once their text is this long. Twice this fits the smallest packet. */
const QUEUE_BYTES = 400 * KiB;

/**
 * One use of one of the store's own connections.
 *
 * Statements whose outcome nobody reads wait in a queue and travel with the next one that is read, or with
 * the COMMIT. The server stops at the first failure, so a COMMIT behind a failed statement never runs.
 */
export class MysqlSession implements Executor {
  /** Whether the connection is unfit for another use. */
  broken = false;
  /**
   * Never on Galera. When another node aborts a transaction between two statements of one packet, the server
   * rolls it back and then runs the rest, each committing by itself, and may report no error.
   */
  mayQueue = false;
  private queued: string[] = [];
  private queuedBytes = 0;

  constructor(
    private readonly connection: Connection,
    private readonly store: string,
    private readonly silenceLimit = SILENCE_LIMIT,
  ) {}

  async run(statement: Sql): Promise<Outcome> {
    return this.runPacket(mysqlPacket(statement));
  }

  queue(statement: Sql): Promise<Outcome> | undefined {
    const packet = mysqlPacket(statement);
    const fits = !packet.values && this.queuedBytes + packet.text.length <= QUEUE_BYTES;
    if (!this.mayQueue || !fits) return this.runPacket(packet);
    this.queued.push(packet.text);
    this.queuedBytes += packet.text.length;
    return undefined;
  }

  /** `statement` is one that commits. */
  async commit(statement = sql`COMMIT`): Promise<Outcome> {
    try {
      return await this.run(statement);
    } catch (error) {
      // 1180 is how Galera ends a commit that was under way when its node lost the quorum.
      if (!hasCode(error, 'UNREACHABLE') && !(hasCode(error, 'DATABASE_ERROR') && errnoOf(error) === 1180))
        throw error;
      throw commitUnknown(this.store, error);
    }
  }

  async rollBack(): Promise<void> {
    this.queued = [];
    this.queuedBytes = 0;
    if (this.broken) return;
    await this.send({ text: 'ROLLBACK' }).catch(() => (this.broken = true));
  }

  private async runPacket(packet: Packet): Promise<Outcome> {
    const earlier = this.queued;
    this.queued = [];
    this.queuedBytes = 0;
    if (earlier.length === 0) return outcomeOf(await this.send(packet));
    if (packet.values || packet.text.length > QUEUE_BYTES) {
      await this.send({ text: earlier.join(';\n') });
      return outcomeOf(await this.send(packet));
    }
    const results = (await this.send({ text: [...earlier, packet.text].join(';\n') })) as unknown[];
    return outcomeOf(results.at(-1));
  }

  private async send(packet: Packet): Promise<unknown> {
    const watchdog = cutIfSilent(socketOf(this.connection), this.silenceLimit);
    try {
      return await send(this.connection, packet);
    } catch (error) {
      if (packet.spelledOut && cannotPrepare(error)) return await this.send({ text: packet.spelledOut() });
      const failure = mysqlFailure(error, this.store);
      // After a failover, only a new connection reaches the server that takes writes.
      if (hasCode(failure, 'UNREACHABLE', 'READ_ONLY')) this.broken = true;
      throw failure;
    } finally {
      clearInterval(watchdog);
    }
  }
}
