import { plainOutbox, spoolgcOutbox } from '../peers/outboxes.js';
import { createBed, using, type Bed, type Engine } from '../support/beds.js';
import { startDistance } from '../support/distance.js';
import { namesOf } from '../support/fill.js';
import { heading, inTurns, number, printTimes, ratio, timed } from '../support/measure.js';
import type { Scenario } from '../support/scenario.js';
import { CONNECTIONS, expectCount } from '../support/shop.js';

const PLAIN = 'a plain table';
const CONTENDERS = { spoolgc: spoolgcOutbox, [PLAIN]: plainOutbox };
/** The most that each may take, in times the plain table. */
const TARGETS = { publishing: 2, consuming: 1, 'whole cycle': 1 };

type Phases = Record<keyof typeof TARGETS, number>;

async function cycle(name: string, bed: Bed, count: number, fanOut: number): Promise<Phases> {
  const outbox = await CONTENDERS[name](bed, namesOf('reader', fanOut));
  await bed.settle();
  const publishing = await timed(() => outbox.publish(count));
  const consuming = await timed(() => outbox.consume(count));
  const finishing = await timed(() => outbox.finish());
  expectCount('orders', await outbox.shop.count('orders'), count);
  expectCount('handled deliveries', await outbox.shop.count('handled'), count * fanOut);
  await outbox.close(count);
  await outbox.shop.close();
  await bed.drop();
  return { publishing, consuming, 'whole cycle': publishing + consuming + finishing };
}

interface Race {
  where: string;
  newBed(): Promise<Bed>;
  count: number;
  runs: number;
  hasTargets?: boolean;
}

async function race({ where, newBed, count, runs, hasTargets }: Race) {
  for (const fanOut of [1, 4]) {
    heading(`${where}: ${number(count)} messages, one in each transaction, fan-out ${fanOut}`);
    const results = await inTurns(runs, Object.keys(CONTENDERS), async (name) =>
      cycle(name, await newBed(), count, fanOut),
    );
    for (const [phase, atMost] of Object.entries(TARGETS)) {
      const [ours, theirs] = ['spoolgc', PLAIN].map((name) =>
        printTimes(
          `${phase}, ${name}`,
          results[name].map((phases) => phases[phase]),
        ),
      );
      ratio(`${phase}, times ${PLAIN}`, ours / theirs, hasTargets ? { atMost } : {});
    }
  }
}

export const outbox =
  (engine: Engine): Scenario =>
  ({ runs, scaled }) =>
    race({
      where: engine === 'SQLite' ? 'SQLite, 1 connection' : `MariaDB, ${CONNECTIONS} connections`,
      newBed: () => createBed(engine),
      count: scaled(engine === 'SQLite' ? 2_000 : 4_000),
      runs,
      hasTargets: engine === 'MariaDB',
    });

export const distantOutbox: Scenario = ({ runs, scaled }) =>
  using(startDistance(1), async (distance) => {
    heading('A proxy that is to add 1 ms to each round trip');
    ratio('ms added, with 1 connection busy', await distance.added(1));
    ratio(`ms added, with ${CONNECTIONS} connections busy`, await distance.added(CONNECTIONS));
    await race({
      where: `MariaDB through that proxy, ${CONNECTIONS} connections`,
      newBed: async () => distance.bed(await createBed('MariaDB')),
      count: scaled(500),
      runs,
    });
  });
