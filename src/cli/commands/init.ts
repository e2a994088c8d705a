import { command } from '../command.js';

export const init = command({
  usage: 'init',
  describe: 'Create the store, or upgrade it; safe to repeat',
  examples: ['spoolgc init', 'spoolgc init --store mysql://app@db.example.com/shop'],
  async run(_, invocation) {
    const { name } = await invocation.store({ migrate: true });
    await invocation.print({ store: name }, () => [
      `The store at ${name} is ready.`,
      invocation.next('subscribe NAME --topic TOPIC'),
    ]);
  },
});
