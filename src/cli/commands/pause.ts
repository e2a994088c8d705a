import { command } from '../command.js';

export const pause = command({
  usage: 'pause',
  describe: 'Not built yet',
  examples: [],
  run: () => Promise.reject(new Error('Not built yet.')),
});

export const resume = command({
  usage: 'resume',
  describe: 'Not built yet',
  examples: [],
  run: () => Promise.reject(new Error('Not built yet.')),
});
