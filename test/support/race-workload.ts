// Writers and collectors racing on one store. It imports nothing from vitest, so that a soak run can use it.
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import type { Message, Store } from '../../src/index.js';
import type { Query } from './driver.js';
import { leftoverRows } from './leftovers.js';

export interface RaceOptions {
  /** Opens another store on the same empty database. The caller closes them. */
  open(): Promise<Store>;
  query: Query;
  writers: number;
  seconds: number;
  seed: number;
  /** Writers go on past `seconds` until this is true, so that a slow machine still sees each race. */
  isEnough?(figures: RaceFigures): boolean;
}

export type RaceFigures = Race['figures'];

/** The subscriptions that last, by topic. Messages of `single` skip the logs. */
const SUBSCRIPTIONS = { shared: ['billing', 'shipping'], single: ['mailer'] };
const TOPICS = Object.keys(SUBSCRIPTIONS) as (keyof typeof SUBSCRIPTIONS)[];
const SUBSCRIBERS = Object.values(SUBSCRIPTIONS).flat();
const HOLDS_PER_WRITER = 6;
const RECENT_RELEASES = 24;
const LONGEST_OVERTIME = 30_000;

/** What the writers know between them. */
class Race {
  readonly figures = {
    published: 0,
    holds: 0,
    holdsTooLate: 0,
    unsubscribes: 0,
    passes: 0,
    purges: 0,
    checks: 0,
  };
  /** Messages that were missing or altered while something kept them. */
  readonly lost = new Set<string>();
  /** Whatever reached a caller, deadlocks included. */
  readonly errors: string[] = [];
  readonly published: { id: string; subscribers: string[] }[] = [];
  readonly delivered = new Set<string>();
  justReleased: string[] = [];

  noteReleased(ids: string[]) {
    this.justReleased = [...this.justReleased, ...ids].slice(-RECENT_RELEASES);
  }

  async checkWhole(id: string, message: Message | undefined) {
    const body = await message?.text().catch(() => undefined);
    if (!message || body !== bodyFor(Number(message.properties.serial))) this.lost.add(id);
  }

  async repeat(isOver: () => boolean, action: () => Promise<unknown>) {
    while (!isOver()) {
      await action().catch((error) => this.errors.push(`${error.code}: ${error.message}`));
      // On SQLite a call may finish without ever letting the others run.
      await setImmediate();
    }
  }
}

function bodyFor(serial: number) {
  return `message ${serial} `.repeat(1 + (serial % 20));
}

class Writer {
  private readonly holds: string[] = [];
  private readonly numbers: Iterator<number>;
  private isSubscribed = false;

  constructor(
    private readonly race: Race,
    private readonly store: Store,
    private readonly name: string,
    seed: number,
  ) {
    [this.numbers] = fc.sample(fc.noBias(fc.infiniteStream(fc.nat(), { noHistory: true })), {
      seed,
      numRuns: 1,
    });
  }

  step(): Promise<unknown> {
    const roll = this.below(100);
    if (roll < 20) return this.publish();
    if (roll < 60) return this.consume(this.oneOf(SUBSCRIBERS));
    if (roll < 95) return this.holdJustReleased();
    return this.comeOrGo();
  }

  async consume(subscription: string): Promise<number> {
    const deliveries = await this.store.receive(subscription, {
      max: this.oneOf([10, 10, 100]),
      lease: '1h',
    });
    for (const delivery of deliveries) {
      await this.race.checkWhole(delivery.id, delivery);
      this.race.delivered.add(`${subscription} ${delivery.id}`);
    }
    await this.store.ack(deliveries);
    this.race.noteReleased(deliveries.map(({ id }) => id));
    return deliveries.length;
  }

  async letGoOfEverything() {
    while (this.holds.length > 0) await this.releaseOldest();
    if (this.isSubscribed) await this.comeOrGo();
  }

  private async publish() {
    const topic = this.oneOf(TOPICS);
    // Now and then enough for a purge by range.
    const length = this.below(25) === 0 ? 100 : 1 + this.below(5);
    const serials = Array.from({ length }, () => this.below(1e9));
    const messages = serials.map((serial) => ({ body: bodyFor(serial), properties: { serial } }));
    for (const { id } of await this.store.publishMany(topic, messages)) {
      this.race.published.push({ id, subscribers: SUBSCRIPTIONS[topic] });
      this.race.figures.published++;
    }
  }

  private async holdJustReleased() {
    const id = this.oneOf(this.race.justReleased);
    if (!id) return;
    try {
      if (await this.store.hold(id, `${this.name} hold`)) {
        this.holds.push(id);
        this.race.figures.holds++;
      }
    } catch (error) {
      if (error.code !== 'MESSAGE_GONE') throw error;
      this.race.figures.holdsTooLate++;
    }
    if (this.holds.length > HOLDS_PER_WRITER) await this.releaseOldest();
  }

  private async releaseOldest() {
    const id = this.holds.shift() as string;
    await this.race.checkWhole(id, await this.store.get(id));
    if (!(await this.store.release(id, `${this.name} hold`))) this.race.lost.add(id);
    this.race.noteReleased([id]);
  }

  /** A subscription that never reads, and leaves while others are publishing to it. */
  private async comeOrGo() {
    if (this.isSubscribed) {
      await this.store.unsubscribe(this.name, { force: true });
      this.race.figures.unsubscribes++;
    } else if (this.below(4) === 0) {
      await this.store.subscribe(this.name, { topic: 'shared' });
    } else return;
    this.isSubscribed = !this.isSubscribed;
  }

  private below(limit: number): number {
    return this.numbers.next().value % limit;
  }

  private oneOf<T>(items: readonly T[]): T {
    return items[this.below(items.length)];
  }
}

/** Races the writers against scheduled passes, manual purges and checks, lets go of everything, and purges once. */
export async function runRace({ open, query, writers: count, seconds, seed, isEnough }: RaceOptions) {
  const race = new Race();
  const [scheduled, manual, checker] = [await open(), await open(), await open()];
  for (const topic of TOPICS)
    for (const name of SUBSCRIPTIONS[topic]) await manual.subscribe(name, { topic });
  const writers: Writer[] = [];
  for (let n = 0; n < count; n++) writers.push(new Writer(race, await open(), `writer ${n}`, seed + n));

  const end = performance.now() + seconds * 1000;
  const isTimeUp = () =>
    performance.now() > end + (isEnough?.(race.figures) === false ? LONGEST_OVERTIME : 0);
  let isDrained = false;
  const collecting = Promise.all([
    race.repeat(
      () => isDrained,
      async () => {
        for (const job of ['rollup', 'purge']) await scheduled.runJob(job);
        race.figures.passes++;
      },
    ),
    race.repeat(
      () => isDrained,
      () => manual.purge().then(() => race.figures.purges++),
    ),
    race.repeat(
      () => isDrained,
      async () => {
        const { findings } = await checker.check({ repair: race.figures.checks++ % 2 === 1 });
        race.errors.push(...findings.map(({ message }) => `false alarm: ${message}`));
      },
    ),
  ]);
  try {
    await Promise.all(writers.map((writer) => race.repeat(isTimeUp, () => writer.step())));
    for (const name of SUBSCRIBERS) while ((await writers[0].consume(name)) > 0);
    await Promise.all(writers.map((writer) => writer.letGoOfEverything()));
  } finally {
    isDrained = true;
    await collecting;
  }
  await manual.purge();

  for (const { id, subscribers } of race.published) {
    if (subscribers.some((name) => !race.delivered.has(`${name} ${id}`))) race.lost.add(id);
  }
  const leftovers = await leftoverRows({ query });
  return {
    figures: race.figures,
    faults: { lost: race.lost.size, leaked: Number(leftovers.spool ?? 0), errors: race.errors, leftovers },
  };
}
