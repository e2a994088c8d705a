import { amountInWords } from '../../admin/wording.js';
import { quoted } from '../../core/errors.js';
import { shellWord } from '../../core/shell.js';
import { formatTimeRange } from '../../core/time-range.js';
import { formatCount } from '../../core/units.js';
import type { ReplayResult } from '../../index.js';
import { command } from '../command.js';
import { asOptions, flag, parseFilter, refuseOptions, text, word } from '../options.js';

const timeOf = (iso: string | undefined) => (iso === undefined ? undefined : Date.parse(iso));

function inWords(result: ReplayResult): string[] {
  const { subscription, replayed, messages, bytes, delayed, skipped, outsideFilter } = result;
  const amount = `${amountInWords({ messages, bytes })} to ${quoted(subscription)}`;
  const range = formatTimeRange({ since: timeOf(result.since), until: timeOf(result.until) });
  const verdict =
    messages === 0 ? `Nothing to replay to ${quoted(subscription)}.` : `Would replay ${amount}.`;
  return [
    replayed > 0 ? `Replayed ${amount}.` : `${verdict} Nothing was changed.`,
    range !== undefined && `Searched the stored messages that were published ${range}.`,
    messages + skipped.pending + skipped.cancelled === 0 &&
      "None of them is of the subscription's topics and passes the filters. Acknowledged messages are purged, unless their topic has retention.",
    delayed > 0 && `Not due yet, and delivered only when they are: ${formatCount(delayed)}.`,
    skipped.pending > 0 &&
      `Skipped, since they are still in its backlog (waiting, being handled or suspended): ${formatCount(skipped.pending)}.`,
    skipped.cancelled > 0 &&
      `Skipped, since they were cancelled: ${formatCount(skipped.cancelled)}. Only --id replays such a message.`,
    outsideFilter === true &&
      messages > 0 &&
      "The subscription's filter excludes this message, and --id overrides it.",
  ].filter((line) => line !== false);
}

export const replay = command({
  usage: 'replay <name>',
  describe: 'Give a subscription stored messages again',
  examples: [
    'spoolgc replay billing --since yesterday --until today',
    `spoolgc replay shipping --filter '{"orderId": 1042}' --force`,
  ],
  options: (parser) =>
    parser.positional('name', word('The subscription')).options({
      since: text('Those published from this time on, such as 2h, yesterday or "2026-12-30 14:00"'),
      until: text('Those published before this time'),
      filter: text("Those whose properties pass this JSON filter, as well as the subscription's own"),
      id: text("This one message, even if the subscription's filter excludes it or it was cancelled"),
      force: flag('Really replay them. Without this, only the figures are printed'),
    }),
  async run(args, invocation) {
    const { name, since, until, id, force } = args;
    if (id !== undefined) refuseOptions(args, ['since', 'until', 'filter'], 'beside --id');
    const filter = parseFilter(args.filter);
    const which = id === undefined ? { since, until, filter } : { id };
    const result = await (await invocation.store()).replay(name, { ...which, force });
    // With the times as they were read, so that the command does what the figures say whenever it is run.
    const again = asOptions({ since: result.since, until: result.until, filter: args.filter, id });
    const next = force ? 'report' : ['replay', shellWord(name), again, '--force'].filter(Boolean).join(' ');
    await invocation.print(result, () => [
      ...inWords(result),
      ...(result.messages > 0 ? [invocation.next(next)] : []),
    ]);
  },
});
