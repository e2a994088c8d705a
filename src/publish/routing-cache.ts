import { SECOND } from '../core/time.js';
import type { Database } from '../db/database.js';
import { Context } from '../store/context.js';
import { readMessageType, type MessageType } from '../store/message-types.js';
import { readMovedTo } from '../store/status.js';
import { withDefaults } from '../store/store-settings.js';
import type { Draft } from './draft.js';
import { checkBody } from './message-types.js';
import { checkRoutable, readRoute, type Route } from './routing.js';

export interface KnownRoute extends Route {
  readonly type: MessageType | undefined;
  readonly isSealed: boolean;
  /** By `performance.now()`, just before it was read. */
  readonly readAt: number;
  readonly version: number;
}

/** The checks that need no further statement. */
export function checkAgainst(route: KnownRoute, drafts: readonly Draft[]): void {
  const { type, storeSettings, topicSettings } = route;
  checkRoutable(drafts, route);
  for (const { content } of drafts) {
    content.checkSize(withDefaults(storeSettings).maxMessageSize);
    if (type) checkBody(content, topicSettings.messageType ?? '', type);
  }
}

/** The database's time, or a little later. */
export function timeBy({ now, readAt }: KnownRoute): number {
  return now + Math.ceil(performance.now() - readAt);
}

const LONGEST_USE = SECOND;
const MOST_TOPICS = 10_000;

/** The topics that a store publishes to, as they were at most a second ago. */
export class Routes {
  private readonly known = new Map<string, KnownRoute>();
  private readonly reading = new Map<string, { route: Promise<KnownRoute>; version: number }>();

  constructor(private readonly db: Database) {}

  /** However old. */
  last(topic: string): KnownRoute | undefined {
    return this.known.get(topic);
  }

  /** A route past half its time is read anew meanwhile, so that a busy publisher never waits for one. */
  fresh(topic: string): KnownRoute | undefined {
    const route = this.known.get(topic);
    if (route?.version !== Context.routingVersion || route.holders.length === 0) return undefined;
    const age = performance.now() - route.readAt;
    if (age >= LONGEST_USE) return undefined;
    // A failure shows when the route has run out and is read again.
    if (age > LONGEST_USE / 2 && !this.reading.has(topic)) this.read(topic).catch(() => undefined);
    return route;
  }

  read(topic: string): Promise<KnownRoute> {
    const running = this.reading.get(topic);
    if (running?.version === Context.routingVersion) return running.route;
    const route = this.load(topic).finally(() => {
      if (this.reading.get(topic)?.route === route) this.reading.delete(topic);
    });
    this.reading.set(topic, { route, version: Context.routingVersion });
    return route;
  }

  private async load(topic: string): Promise<KnownRoute> {
    const stamp = { readAt: performance.now(), version: Context.routingVersion };
    const route = await this.db.read(function* (tx) {
      const found = yield* readRoute(tx, topic);
      const { messageType } = found.topicSettings;
      const type = messageType === undefined ? undefined : yield* readMessageType(tx, messageType);
      const isSealed = (yield* readMovedTo(tx)) !== undefined;
      return { ...found, ...stamp, type, isSealed };
    });
    if (this.known.size >= MOST_TOPICS) this.known.clear();
    this.known.set(topic, route);
    return route;
  }
}
