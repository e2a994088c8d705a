import { SpoolgcError } from '../../core/errors.js';
import { counted, formatSize } from '../../core/units.js';
import type { SuspendedDelivery } from '../../index.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import type { Invocation } from '../invocation.js';
import { flag, listLength, refuseOptions, text, word } from '../options.js';
import { excerpt, headedTable, table } from '../table.js';

function listed(found: SuspendedDelivery[], limit: number, invocation: Invocation): string[] {
  if (found.length === 0) return ['No delivery is suspended.'];
  const rows = found.map(({ id, subscription, suspendedAt, error }) => [
    id,
    subscription,
    suspendedAt,
    excerpt(error),
  ]);
  const count = counted(found.length, 'suspended delivery', 'suspended deliveries');
  return [
    found.length < limit ? `${count}.` : `The oldest ${count}. Raise --limit for more.`,
    ...headedTable([['id', 'subscription', 'since', 'last error'], ...rows]),
    invocation.next('suspended show ID'),
  ];
}

function shown(found: SuspendedDelivery[], invocation: Invocation): string[] {
  return found.flatMap(({ id, subscription, size, attempts, suspendedAt, orderingKey, error }) => [
    `${id} is suspended for ${subscription}, after ${counted(attempts, 'attempt')}.`,
    ...table([
      ['since', suspendedAt],
      ['size', formatSize(size)],
      ...(orderingKey === undefined ? [] : [['blocks ordering key', orderingKey]]),
      ...error.split('\n').map((line, index) => [index === 0 ? 'last error' : '', line]),
    ]),
    'Read the message, and then run `spoolgc suspended resume` or `discard`.',
    invocation.next(`get ${id}`),
  ]);
}

function notSuspended(id: string): SpoolgcError {
  return new SpoolgcError(
    'MESSAGE_GONE',
    `No delivery of ${id} is suspended.`,
    'See `spoolgc suspended list`.',
  );
}

export const suspended = command({
  usage: 'suspended <action> [id]',
  describe: 'Inspect, resume or discard deliveries that ran out of attempts',
  examples: [
    'spoolgc suspended list',
    'spoolgc suspended resume --all --subscription billing',
    'spoolgc suspended discard 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71',
  ],
  options: (parser) =>
    parser
      .positional('action', {
        ...word('list, show, resume or discard'),
        choices: ['list', 'show', 'resume', 'discard'] as const,
      })
      .positional('id', { type: 'string', describe: "The message's id" })
      .options({
        subscription: text('Only those of this subscription'),
        all: flag('All of them, in place of an id'),
        limit: text('The most to list or show (default: 100)'),
      }),
  async run({ action, id, subscription, all, ...args }, invocation) {
    if (action === 'resume' || action === 'discard') refuseOptions(args, ['limit'], `on ${action}`);
    if (id !== undefined && all)
      throw usageError('Name either one message or all of them.', 'Pass an id, or --all.');
    // `show` has no other way to say "the first few".
    const limit =
      listLength({ all: all && (action === 'list' || args.limit === undefined), limit: args.limit }) ?? 100;
    if (action === 'show' && id === undefined && !all) throw usageError('Name a message, or pass --all.');
    const store = await invocation.store();
    if (action === 'list' || action === 'show') {
      const found = await store.suspended({ subscription, id, limit });
      if (id !== undefined && found.length === 0) throw notSuspended(id);
      return invocation.print(found, () =>
        action === 'show' && found.length > 0 ? shown(found, invocation) : listed(found, limit, invocation),
      );
    }
    const result = await store[action]({ subscription, id, all });
    const [verb, count] = 'resumed' in result ? ['Resumed', result.resumed] : ['Discarded', result.discarded];
    if (id !== undefined && count === 0) throw notSuspended(id);
    return invocation.print(result, () => `${verb} ${counted(count, 'delivery', 'deliveries')}.`);
  },
});
