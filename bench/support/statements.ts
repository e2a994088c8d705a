import { setTimeout as sleep } from 'node:timers/promises';
import { using, type Bed } from './beds.js';
import { timed } from './measure.js';

/** What a MariaDB server gets from all its clients. */
export function statementsPerSecond(bed: Bed, duration: number): Promise<number> {
  return using(bed.connect(), async (client) => {
    const questions = async () =>
      Number((await client.query("SHOW GLOBAL STATUS LIKE 'Questions'"))[0].Value);
    const before = await questions();
    const ms = await timed(() => sleep(duration));
    // The second SHOW counts itself.
    return ((await questions()) - before - 1) / (ms / 1_000);
  });
}
