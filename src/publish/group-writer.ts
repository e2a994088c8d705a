import { setImmediate } from 'node:timers/promises';
import { hasCode, messageOf, SpoolgcError } from '../core/errors.js';
import { MiB } from '../core/limits.js';
import { backoff, SECOND, settlesWithin, sleep } from '../core/time.js';
import { counted } from '../core/units.js';
import { WakeSignal } from '../core/wake-signal.js';
import { outsideHandler, refuseInsideHandler } from '../db/handler-transactions.js';
import type { Context } from '../store/context.js';
import { recordUnwanted } from '../store/usage.js';
import { writeGroup, type Write } from './group.js';
import { afterArrivals } from './write.js';

/** The most that one group commit takes. A larger call gets a transaction to itself. */
export const GROUP = { messages: 1_000, bytes: 2 * MiB, references: 20_000 };

const DRAIN_PATIENCE = 30 * SECOND;
/** How long the count of unwanted messages waits for more. */
const COUNT_DELAY = SECOND;

/** Whether any other message would have failed in the same way. */
export function isOutage(error: unknown): boolean {
  return (
    hasCode(error, 'UNREACHABLE', 'COMMIT_UNKNOWN', 'READ_ONLY', 'LOCK_TIMEOUT', 'RETRY_TRANSACTION') ||
    hasCode(error, 'ACCESS_DENIED', 'STORE_NOT_FOUND', 'STORE_MOVED', 'STORE_CLOSED')
  );
}

const countOf = ({ drafts, spill }: Write) => drafts.length + (spill ? 1 : 0);

/** One with an ordering key, or one that only marks a place, must not pass an earlier write. */
const keepsItsPlace = ({ drafts }: Write) =>
  drafts.length === 0 || drafts.some(({ orderingKey }) => orderingKey !== undefined);

/**
 * Writes a store's messages in order, in group commits. It waits for no timer: a lone write begins at once,
 * and those that arrive meanwhile share the next transaction.
 */
export class Writer {
  /** Messages that it has promised to write, and has not yet. */
  promised = 0;
  private queue: Write[] = [];
  private isRunning = false;
  private failures = 0;
  private readonly wakeSignal = new WakeSignal();
  private unwanted = { messages: 0, bytes: 0 };
  private counting: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Context,
    private readonly counts: { groupCommits: number; failedWrites: number },
    private readonly onError: (error: SpoolgcError) => void,
  ) {}

  get isFailing(): boolean {
    return this.failures > 0;
  }

  add(write: Write): void {
    if (write.isPromised) this.promised += countOf(write);
    if (this.isFailing && !write.isPromised && !keepsItsPlace(write)) {
      void this.commit([write]);
      return;
    }
    this.queue.push(write);
    if (!write.isPromised) this.wakeSignal.ring();
    if (!this.isRunning) void outsideHandler(() => this.run());
  }

  /** Waits for what has been promised so far. It fails if an attempt to write that does. */
  async catchUp(): Promise<void> {
    if (this.promised === 0) return;
    refuseInsideHandler(this.store.db.name);
    await new Promise((resolve, reject) =>
      this.add({ topic: '', drafts: [], bytes: 0, references: 0, isPromised: false, resolve, reject }),
    );
  }

  async flush(): Promise<void> {
    await this.catchUp();
    await this.writeCount();
  }

  /** For a message that no filter wanted, at a level that must not wait for the database to count it. */
  countUnwanted(bytes: number): void {
    this.unwanted.messages++;
    this.unwanted.bytes += bytes;
    this.counting ??= outsideHandler(() => setTimeout(() => void this.writeCount(), COUNT_DELAY).unref());
  }

  private async writeCount(): Promise<void> {
    const { messages, bytes } = this.unwanted;
    clearTimeout(this.counting);
    [this.unwanted, this.counting] = [{ messages: 0, bytes: 0 }, undefined];
    if (messages === 0) return;
    await this.store.db
      .transaction((tx) => recordUnwanted(tx, messages, bytes))
      .catch(() => {
        this.unwanted.messages += messages;
        this.unwanted.bytes += bytes;
      });
  }

  /** Waits for all that has been promised, and fails once it has gone for too long without progress. */
  async drain(): Promise<void> {
    await settlesWithin(this.writeCount(), SECOND);
    let cause: unknown;
    for (let patience = DRAIN_PATIENCE; this.promised > 0;) {
      if (patience <= 0) {
        const message = `The store was not closed: ${counted(this.promised, 'message')} could not be written.`;
        const hint = 'It goes on trying. Close it again later, or end the process and lose them.';
        throw new SpoolgcError('WRITE_FAILED', message, hint, { cause });
      }
      const [began, promised] = [performance.now(), this.promised];
      const attempt = this.catchUp().catch((error: unknown) => {
        cause = error;
        return sleep(200);
      });
      await settlesWithin(attempt, patience);
      if (this.promised >= promised) patience -= performance.now() - began;
    }
  }

  private async run(): Promise<void> {
    this.isRunning = true;
    while (this.queue.length > 0) {
      const setback = await this.commit(this.nextGroup());
      if (setback) await this.recover(setback.left, setback.error);
      else this.failures = 0;
      // Callers that were just answered get to join the next group.
      if (this.queue.length > 0) await setImmediate();
    }
    this.isRunning = false;
  }

  private nextGroup(): Write[] {
    let [messages, bytes, references] = [0, 0, 0];
    const end = this.queue.findIndex((write, index) => {
      messages += countOf(write);
      bytes += write.bytes;
      references += write.references;
      return index > 0 && (messages > GROUP.messages || bytes > GROUP.bytes || references > GROUP.references);
    });
    return this.queue.splice(0, end < 0 ? Infinity : end);
  }

  /** Settles what it can, and returns the rest, which begins with a promised write that failed. */
  private async commit(writes: Write[]): Promise<{ left: Write[]; error: unknown } | undefined> {
    try {
      await this.attempt(writes);
      return undefined;
    } catch (error) {
      if (writes.length > 1 && !isOutage(error)) {
        // Halving finds the message at fault, so that it fails only its own call.
        const later = writes.splice(Math.ceil(writes.length / 2));
        const setback = await this.commit(writes);
        return setback ? { ...setback, left: [...setback.left, ...later] } : this.commit(later);
      }
      const left: Write[] = [];
      for (const write of writes) {
        write.mayBeWritten ||= hasCode(error, 'COMMIT_UNKNOWN');
        if (write.isPromised || countOf(write) === 0) left.push(write);
        else write.reject(error);
      }
      if (left.some(({ isPromised }) => isPromised)) return { left, error };
      for (const mark of left) mark.resolve([]);
      return undefined;
    }
  }

  private async attempt(writes: readonly Write[]): Promise<void> {
    const results = writes.some((write) => countOf(write) > 0)
      ? await afterArrivals(this.store, (mustYield) =>
          this.store.db.transaction((tx) => writeGroup(tx, writes, mustYield)),
        )
      : undefined;
    if (results) this.counts.groupCommits++;
    const reached = new Set<string>();
    for (const write of writes) {
      const own = results?.get(write) ?? [];
      for (const { subscriptions } of own) for (const name of subscriptions) reached.add(name);
      if (write.isPromised) this.promised -= countOf(write);
      write.resolve(own);
    }
    this.store.wakeups.wake(reached);
  }

  /** Keeps the promised writes in their order, answers the callers that wait behind them, and pauses. */
  private async recover(left: Write[], cause: unknown): Promise<void> {
    const message = `${counted(this.promised, 'message')} could not be written yet: ${messageOf(cause)}`;
    const hint = 'They are kept in memory and tried again, so keep the process running.';
    const error = new SpoolgcError('WRITE_FAILED', message, hint, { cause });
    this.counts.failedWrites++;
    this.onError(error);
    const all = [...left, ...this.queue];
    this.queue = all.filter(({ isPromised }) => isPromised);
    this.failures++;
    for (const write of all.filter(({ isPromised }) => !isPromised)) {
      if (keepsItsPlace(write)) write.reject(error);
      else this.add(write);
    }
    this.wakeSignal.reset();
    await this.wakeSignal.sleep(backoff(this.failures, 50, 2 * SECOND));
  }
}
