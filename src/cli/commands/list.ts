import { LIST_ORDERS, LIST_STATES } from '../../admin/list.js';
import { formatCount, formatDuration, formatSize } from '../../core/units.js';
import { command } from '../command.js';
import { shellWord } from '../invocation.js';
import { oneOf, text, wholeNumber } from '../options.js';
import { headedTable } from '../table.js';

export const list = command({
  usage: 'list',
  describe: 'List stored messages, without receiving them',
  examples: ['spoolgc list --holder billing --state suspended', 'spoolgc list --order largest --limit 10'],
  options: (parser) =>
    parser.options({
      holder: text('Only those that this holder keeps'),
      topic: text('Only those of this topic'),
      state: oneOf(LIST_STATES, 'Only those that are'),
      order: oneOf(LIST_ORDERS, 'What comes first', 'oldest'),
      limit: text('Messages on a page (default: 50)'),
      after: text('Where the page before ended'),
    }),
  async run({ holder, topic, state, order, limit, after }, invocation) {
    const store = await invocation.store();
    const listing = await store.list({
      holder,
      topic,
      state,
      order,
      after,
      limit: wholeNumber(limit, '--limit'),
    });
    await invocation.print(listing, ({ messages, next }) => {
      if (messages.length === 0) return 'No message matches.';
      const rows = messages.map((one) => [
        one.id,
        formatDuration(Date.now() - Date.parse(one.publishedAt)),
        formatSize(one.size),
        formatCount(one.references),
        one.topic,
      ]);
      const again = Object.entries({ holder, topic, state, order, limit, after: next }).flatMap(
        ([name, value]) => (value === undefined ? [] : [`--${name} ${shellWord(value)}`]),
      );
      return [
        ...headedTable([['id', 'age', 'size', 'holders', 'topic'], ...rows], 'lrrrl'),
        ...(next === undefined ? [] : [invocation.next(`list ${again.join(' ')}`)]),
      ];
    });
  },
});
