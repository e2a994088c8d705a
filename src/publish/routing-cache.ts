import { SECOND } from '../core/time.js';
import type { Database } from '../db/database.js';
import { Context } from '../store/context.js';
import type { MessageType } from '../store/message-types.js';
import { readMovedTo } from '../store/status.js';
import { readRouting, readTopicType, type Routing } from './routing.js';

export interface CachedRouting extends Routing {
  readonly type: MessageType | undefined;
  readonly isSealed: boolean;
  /** By `performance.now()`, just before it was read. */
  readonly readAt: number;
  readonly version: number;
}

/** The database's time, or a little later. */
export function timeBy({ now, readAt }: CachedRouting): number {
  return now + Math.ceil(performance.now() - readAt);
}

const LONGEST_USE = SECOND;
const MOST_TOPICS = 10_000;

/** The topics that a store publishes to, as they were at most a second ago. */
export class RoutingCache {
  private readonly known = new Map<string, CachedRouting>();
  private readonly reading = new Map<string, { routing: Promise<CachedRouting>; version: number }>();

  constructor(private readonly db: Database) {}

  /** However old. */
  last(topic: string): CachedRouting | undefined {
    return this.known.get(topic);
  }

  /** A routing past half its time is read anew meanwhile, so that a busy publisher never waits for one. */
  fresh(topic: string): CachedRouting | undefined {
    const routing = this.known.get(topic);
    if (routing?.version !== Context.routingVersion || routing.holders.length === 0) return undefined;
    const age = performance.now() - routing.readAt;
    if (age >= LONGEST_USE) return undefined;
    // A failure shows when the routing has run out and is read again.
    if (age > LONGEST_USE / 2 && !this.reading.has(topic)) this.read(topic).catch(() => undefined);
    return routing;
  }

  read(topic: string): Promise<CachedRouting> {
    const running = this.reading.get(topic);
    if (running?.version === Context.routingVersion) return running.routing;
    const routing = this.load(topic).finally(() => {
      if (this.reading.get(topic)?.routing === routing) this.reading.delete(topic);
    });
    this.reading.set(topic, { routing, version: Context.routingVersion });
    return routing;
  }

  private async load(topic: string): Promise<CachedRouting> {
    const stamp = { readAt: performance.now(), version: Context.routingVersion };
    const routing = await this.db.read(function* (tx) {
      const found = yield* readRouting(tx, topic);
      const type = yield* readTopicType(tx, found);
      const isSealed = (yield* readMovedTo(tx)) !== undefined;
      return { ...found, ...stamp, type, isSealed };
    });
    if (this.known.size >= MOST_TOPICS) this.known.clear();
    this.known.set(topic, routing);
    return routing;
  }
}
