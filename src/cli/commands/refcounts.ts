import { command } from '../command.js';

export const refcounts = command({
  usage: 'refcounts',
  describe: 'Not built yet',
  examples: [],
  run: () => Promise.reject(new Error('Not built yet.')),
});
