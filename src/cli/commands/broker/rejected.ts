import { counted } from '../../../core/units.js';
import { command } from '../../command.js';
import { usageError } from '../../errors.js';
import { flag, listLength, refuseOptions, text, wholeNumber } from '../../options.js';
import { excerpt, headedTable } from '../../table.js';

export const rejected = command({
  usage: 'rejected [action] [id]',
  describe: 'List, retry or discard inbox rows that could not be sent',
  examples: ['spoolgc broker rejected', 'spoolgc broker rejected retry --all'],
  options: (parser) =>
    parser
      .positional('action', {
        type: 'string',
        describe: 'list, retry or discard (default: list)',
        choices: ['list', 'retry', 'discard'] as const,
      })
      .positional('id', { type: 'string', describe: "The row's number" })
      .options({
        all: flag('All of them, in place of a number'),
        limit: text('The most to list (default: 50)'),
      }),
  async run({ action = 'list', id, all, limit }, invocation) {
    if (action !== 'list') refuseOptions({ limit }, ['limit'], `on ${action}`);
    else if (id !== undefined) throw usageError('list takes no number.', 'For a shorter list, pass --limit.');
    const { broker } = await invocation.store();
    if (action === 'list') {
      const found = await broker.rejected({ limit: listLength({ all, limit }) });
      const rows = found.map((row) => [
        String(row.id),
        row.rejectedAt,
        excerpt(row.topic ?? row.conversation ?? ''),
        row.error,
      ]);
      return invocation.print(found, () =>
        rows.length > 0
          ? [
              ...headedTable([['id', 'since', 'to', 'why'], ...rows], 'rlll'),
              invocation.next('broker rejected retry --all'),
            ]
          : 'No row has been rejected.',
      );
    }
    const count = await broker[action === 'retry' ? 'retryRejected' : 'discardRejected']({
      id: wholeNumber(id, 'The id'),
      all,
    });
    return invocation.print(
      count,
      () => `${action === 'retry' ? 'Put back' : 'Discarded'} ${counted(count, 'row')}.`,
    );
  },
});
