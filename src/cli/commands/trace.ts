import type { TracedMessage } from '../../admin/trace.js';
import { shellWord } from '../../core/shell.js';
import { counted, formatSize } from '../../core/units.js';
import { placesInWords, suggestReading } from '../archive-text.js';
import { command } from '../command.js';
import type { Invocation } from '../invocation.js';
import { asOptions, parseFilter, text, wholeNumber } from '../options.js';
import { headedTable } from '../table.js';

const OUTCOMES: Record<TracedMessage['outcomes'][number]['outcome'], string> = {
  acknowledged: 'acknowledged it',
  archived: 'archived it',
  expired: 'let it expire',
  dropped: 'had it dropped',
  discarded: 'had it discarded after it was suspended',
  cancelled: 'had it cancelled',
  unsubscribed: 'was removed before it had handled it',
  released: 'has let go of it',
  held: 'keeps it',
  ready: 'has yet to receive it',
  leased: 'is at work on it',
  delayed: 'will get it later',
  blocked: 'must first finish an earlier message with its ordering key',
  suspended: 'has suspended it',
};

function storyInWords(message: TracedMessage, invocation: Invocation): string[] {
  const {
    id,
    topic,
    size,
    publishedAt,
    properties,
    stored,
    outcomes,
    missedBy,
    events,
    archived = [],
  } = message;
  const fate = stored
    ? 'is stored'
    : outcomes.length > 0
      ? 'has been purged'
      : 'was never stored: no subscription wanted it';
  const rows = events
    .filter(({ kind }) => kind !== 'published' && kind !== 'routed')
    .map(({ at, holder = '', kind, error = '' }) => [at, holder, kind, error]);
  const suspended = outcomes.find(({ outcome }) => outcome === 'suspended');
  const missed =
    missedBy.slice(0, 10).join(', ') +
    (missedBy.length > 10 ? ` and ${counted(missedBy.length - 10, 'other')}` : '');
  return [
    `${id} ${fate}.`,
    `  ${formatSize(size)}, published to ${topic} at ${publishedAt}, with ${JSON.stringify(properties)}`,
    ...outcomes.map(({ holder, outcome }) => `  ${holder} ${OUTCOMES[outcome]}.`),
    ...(missed ? [`  ${missed} never got it, because of a filter or a later subscribe.`] : []),
    ...placesInWords(archived).map((line) => `  ${line}`),
    ...(rows.length > 0 ? ['', ...headedTable([['time', 'holder', 'event', 'error'], ...rows])] : []),
    ...(suspended
      ? ['', invocation.next(`suspended resume ${id} --subscription ${shellWord(suspended.holder)}`)]
      : []),
    ...(archived.length > 0 ? ['', ...suggestReading(id, archived, invocation)] : []),
  ];
}

export const trace = command({
  usage: 'trace [id]',
  describe: 'Say what happened to a tracked message, even after it is purged',
  examples: [
    `spoolgc trace --filter '{"orderId": 1042}'`,
    'spoolgc trace 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c71',
  ],
  options: (parser) =>
    parser.positional('id', { type: 'string', describe: "The message's id" }).options({
      filter: text('The value of a tracked property, as JSON'),
      limit: text('The most messages to show, newest first (default: 20)'),
      after: text('Go on from the end of an earlier page'),
    }),
  async run({ id, after, ...args }, invocation) {
    const [filter, limit] = [parseFilter(args.filter), wholeNumber(args.limit, '--limit')];
    const result = await (await invocation.store()).trace({ id, filter, after, limit });
    await invocation.print(result, ({ messages, next, reason, archived = [] }) => [
      ...messages.flatMap((message, index) => [
        ...(index > 0 ? [''] : []),
        ...storyInWords(message, invocation),
      ]),
      ...(messages.length === 0
        ? [`No story was found${next ? ' so far' : ''}. ${reason ?? ''}`.trim()]
        : []),
      ...(messages.length === 0 && id !== undefined ? suggestReading(id, archived, invocation) : []),
      ...(next
        ? ['', invocation.next(`trace ${asOptions({ filter: args.filter, limit, after: next })}`)]
        : []),
    ]);
  },
});
