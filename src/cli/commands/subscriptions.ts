import { command } from '../command.js';

export const subscriptions = command({
  usage: 'subscriptions',
  describe: 'Not built yet',
  examples: [],
  run: () => Promise.reject(new Error('Not built yet.')),
});
