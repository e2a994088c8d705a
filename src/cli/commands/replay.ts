import { command } from '../command.js';

export const replay = command({
  usage: 'replay',
  describe: 'Not built yet',
  examples: [],
  run: () => Promise.reject(new Error('Not built yet.')),
});
