import { command } from '../command.js';

export const cancel = command({
  usage: 'cancel',
  describe: 'Not built yet',
  examples: [],
  run: () => Promise.reject(new Error('Not built yet.')),
});
