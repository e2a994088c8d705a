import { expect, test } from 'vitest';
import { Metrics } from '../../src/http/metrics.js';
import { recordUnwanted } from '../../src/store/usage.js';
import { storeWithCli } from '../cli/support.js';
import { engines } from '../support/engines.js';

test.for(engines)(
  'on $name, the count of unwanted messages outlasts a fold and a repair, and is no holder',
  async (engine) => {
    const { store, cli } = await storeWithCli(['a'], engine);
    expect((await cli(['report'])).stdout).not.toContain('no filter');
    await store.context.db.transaction((tx) => recordUnwanted(tx, 2, 30));
    await store.purge();
    await store.context.db.transaction((tx) => recordUnwanted(tx, 1, 5));

    expect(await store.check({ repair: true })).toMatchObject({ findings: [] });
    const report = await store.report();
    expect(report).toMatchObject({
      unwanted: { messages: 3, bytes: 35 },
      messages: { stored: 0 },
      holders: [{ name: 'a' }],
    });
    expect((await cli(['report'])).stdout).toMatch(/wanted by no filter +3 +35 B/);
    expect(await new Metrics().render('owner', report)).toContain('spoolgc_unwanted_messages_total 3\n');
  },
);
