import { defineConfig } from 'vitest/config';
import { LongestFirst } from './test/support/longest-first.js';
import { PATIENCE } from './test/support/wait.js';

/** Set by `npm run test:galera`. */
const isGalera = process.env.SPOOLGC_GALERA_SCRIPTS !== undefined;

/** Set by a run for the sake of one server, which leaves out the cases that are named for other engines alone. */
const engine = process.env.SPOOLGC_TEST_ENGINE;
const others = ['sqlite', 'mysql', 'mariadb', 'postgres'].filter((name) => engine && name !== engine);

export default defineConfig({
  // Vite leaves .cts files alone unless it is told.
  oxc: { include: /\.[cm]?ts$/ },
  test: {
    include: ['test/**/*.test.ts'],
    exclude: [...(isGalera ? [] : ['test/galera/**']), ...others.map((name) => `test/engines/${name}/**`)],
    testNamePattern: engine && new RegExp(`\\b${engine}\\b|^(?!.*\\b(${others.join('|')})\\b)`, 's'),
    // Loading the library anew for each file would take over a second each time.
    isolate: false,
    sequence: { sequencer: LongestFirst },
    globalSetup: [
      'test/support/bundle-setup.ts',
      isGalera ? 'test/galera/setup.ts' : 'test/support/global-setup.ts',
    ],
    // Many tests spend their time waiting. On Galera one test's DDL or flow control would stall the others.
    maxWorkers: isGalera ? 1 : 4,
    // Tests drive real servers and processes, sometimes on a busy machine or under emulation.
    testTimeout: 60_000 * PATIENCE,
    hookTimeout: 60_000 * PATIENCE,
    expect: { poll: { timeout: 20_000 * PATIENCE, interval: 25 } },
  },
});
