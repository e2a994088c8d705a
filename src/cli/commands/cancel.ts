import { quoted, SpoolgcError } from '../../core/errors.js';
import { counted } from '../../core/units.js';
import type { CancelResult } from '../../index.js';
import { command } from '../command.js';
import { text, word } from '../options.js';

const OUTCOMES: Record<CancelResult['subscriptions'][number]['outcome'], string> = {
  cancelled: 'will not get it',
  handling: 'has it already: a handler is at work on it, and that attempt is its last',
  finished: 'had it already: it was acknowledged, unless it expired or was dropped',
  'cancelled-earlier': 'had it cancelled earlier',
};

function inWords({ id, cancelled, subscriptions }: CancelResult, name: string | undefined): string[] {
  const nobody = name === undefined ? 'No subscription was' : `${quoted(name)} was not`;
  return [
    cancelled > 0
      ? `Cancelled message ${id} for ${counted(cancelled, 'subscription')}.`
      : `${nobody} waiting for message ${id}.`,
    ...subscriptions.map((one) => `  ${quoted(one.name)} ${OUTCOMES[one.outcome]}.`),
  ];
}

export const cancel = command({
  usage: 'cancel <id>',
  describe: 'Withdraw a message from the subscriptions that have not had it yet',
  examples: ['spoolgc cancel 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71 --subscription mailer'],
  options: (parser) =>
    parser.positional('id', word("The message's id")).options({
      subscription: text('Withdraw it only from this subscription (default: from all)'),
    }),
  async run({ id, subscription }, invocation) {
    const result = await (await invocation.store()).cancel(id, { subscription });
    if (!result.stored) {
      throw new SpoolgcError(
        'MESSAGE_GONE',
        `Message ${result.id} is not in the store, so nothing was cancelled.`,
        'It was purged, or never published. If its topic has tracking, `spoolgc trace` says who had it.',
      );
    }
    await invocation.print(result, () => inWords(result, subscription));
  },
});
