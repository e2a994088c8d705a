import { defineConfig } from 'vitest/config';

/** Set by `npm run test:galera`. */
const isGalera = process.env.SPOOLGC_GALERA_SCRIPTS !== undefined;

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    exclude: isGalera ? [] : ['test/galera/**'],
    globalSetup: isGalera ? 'test/galera/setup.ts' : 'test/support/global-setup.ts',
    // Many tests spend their time waiting. On Galera one test's DDL or flow control would stall the others.
    maxWorkers: isGalera ? 1 : 3,
    // Tests drive real servers and processes, sometimes on a busy machine or under emulation.
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 20_000, interval: 25 } },
  },
});
