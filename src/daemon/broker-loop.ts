import { readCatalogue, type Entry } from '../broker/catalogue.js';
import { recordEvent } from '../broker/events.js';
import { startForwarder } from '../broker/forwarding.js';
import { moveInbox } from '../broker/inbox.js';
import { startReaders } from '../broker/readers.js';
import { messageOf } from '../core/errors.js';
import { backoff, SECOND, sleep } from '../core/time.js';
import { sql } from '../db/sql.js';
import type { Delivery } from '../delivery/delivery.js';
import type { Worker } from '../delivery/worker.js';
import type { Context } from '../store/context.js';
import { errorFields, type Logger } from './logger.js';

/** How long a row can lie in the inbox, in milliseconds, once the broker is enabled. */
const INBOX_POLL = 20;
const CATALOGUE_POLL = SECOND;

/** Moves the inbox, and keeps a worker for each activation and route. Every daemon does, owner or not. */
export class BrokerLoop {
  /** By declaration, as JSON, so that a changed one is a new one. */
  private readonly running = new Map<string, () => Promise<void>>();
  private readonly pending = new Set<Promise<unknown>>();
  private isEnabled = false;

  constructor(
    private readonly store: Context,
    private readonly logger: Logger,
  ) {}

  /** Resolves once `stop` has aborted and the calls under way have ended. */
  async run(stop: AbortSignal): Promise<void> {
    let [lookAt, failures] = [0, 0];
    stop.addEventListener('abort', () => this.follow([]));
    while (!stop.aborted) {
      try {
        if (performance.now() >= lookAt) {
          const entries = await this.store.db.read((tx) =>
            readCatalogue(tx, sql`kind IN ('switch', 'activation', 'route')`),
          );
          // A stop may have come during the read, and no worker may start after it.
          this.follow(stop.reason === undefined ? entries : []);
          lookAt = performance.now() + CATALOGUE_POLL;
        }
        if ((await moveInbox(this.store)) === 0)
          await sleep(this.isEnabled ? INBOX_POLL : CATALOGUE_POLL, stop);
        failures = 0;
      } catch (error) {
        if (++failures === 1) this.logger.error(errorFields(error), 'cannot move the inbox; trying on');
        await sleep(backoff(failures, 100, 3 * SECOND), stop);
      }
    }
    await Promise.allSettled(this.pending);
  }

  private follow(entries: readonly Entry[]): void {
    this.isEnabled = entries.some(({ kind }) => kind === 'switch');
    const wanted = new Map(entries.map((entry) => [JSON.stringify(entry), entry]));
    for (const [key, stop] of this.running)
      if (!wanted.has(key) && this.running.delete(key)) this.track(stop());
    for (const [key, entry] of wanted) if (!this.running.has(key)) this.start(key, entry);
  }

  private start(key: string, entry: Entry): void {
    if (entry.kind === 'activation') {
      const readers = this.watch(
        startReaders(this.store, entry.name, entry.definition),
        entry.definition.procedure,
      );
      this.running.set(key, () => readers.stop());
    } else if (entry.kind === 'route') {
      const forwarder = this.watch(startForwarder(this.store, entry.name, entry.definition));
      this.running.set(key, () => forwarder.stop().then(() => forwarder.closeRoute()));
    }
  }

  private watch<W extends Worker>(worker: W, procedure?: string): W {
    let lastLogged = '';
    return worker.on('error', (error: unknown, delivery?: Delivery) => {
      // The event log has each failure. Here, one that repeats is said once.
      if (messageOf(error) !== lastLogged) {
        if (delivery) {
          const { subscription, id } = delivery;
          this.logger.warn({ subscription, id, procedure, error: messageOf(error) }, 'a message failed');
        } else {
          this.logger.warn({ procedure, ...errorFields(error) }, 'cannot take messages; trying on');
        }
      }
      lastLogged = messageOf(error);
      const about = delivery && {
        source: delivery.subscription,
        procedure,
        messageId: delivery.lease.messageId,
      };
      if (about) this.track(this.store.db.transaction((tx) => recordEvent(tx, error, about)));
    });
  }

  private track(work: Promise<unknown>): void {
    const settled: Promise<unknown> = work.catch(() => undefined).finally(() => this.pending.delete(settled));
    this.pending.add(settled);
  }
}
