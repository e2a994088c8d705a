import type { Argv } from 'yargs';
import { counted } from '../../core/units.js';
import { failAttempts } from '../../delivery/settle.js';
import { command } from '../command.js';
import { text, word } from '../options.js';

const receipts = <T>(parser: Argv<T>) =>
  parser.positional('receipts', { ...word('The receipts that `receive` printed'), array: true });

const deliveries = (count: number) => counted(count, 'delivery', 'deliveries');

export const ack = command({
  usage: 'ack <receipts..>',
  describe: 'Acknowledge deliveries by their receipts',
  examples: ['spoolgc ack "$receipt"'],
  options: (parser) => receipts(parser),
  async run(args, invocation) {
    await invocation.print(await (await invocation.store()).ack(args.receipts), ({ acknowledged }) =>
      acknowledged > 0
        ? `Acknowledged ${deliveries(acknowledged)}.`
        : 'Acknowledged already. Nothing was changed.',
    );
  },
});

export const nack = command({
  usage: 'nack <receipts..>',
  describe: 'Fail the attempts of deliveries, so that they are retried or suspended',
  examples: ['spoolgc nack "$receipt" --error "The printer is out of paper" --delay 5m'],
  options: (parser) =>
    receipts(parser).options({
      error: text('Why they failed. It is kept with each delivery'),
      delay: text("When to try again, such as 5m (default: the subscription's backoff)"),
    }),
  async run({ receipts, error, delay }, invocation) {
    const failed = await failAttempts((await invocation.store()).context, receipts, { error, delay });
    await invocation.print({ failed }, () =>
      failed > 0
        ? `Failed ${counted(failed, 'attempt')}.`
        : 'The attempts had ended already. Nothing was changed.',
    );
  },
});

export const renew = command({
  usage: 'renew <receipts..>',
  describe: 'Start the leases of deliveries anew',
  examples: ['spoolgc renew "$receipt" --lease 10m'],
  options: (parser) =>
    receipts(parser).options({ lease: text('How long from now (default: as long as at first)') }),
  async run({ receipts, lease }, invocation) {
    await (await invocation.store()).renew(receipts, { lease });
    await invocation.print(
      { renewed: new Set(receipts).size },
      ({ renewed }) => `Renewed ${counted(renewed, 'lease')}.`,
    );
  },
});
