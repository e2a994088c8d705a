import { LIMITS } from '../../../core/limits.js';
import { command } from '../../command.js';
import { readWhole, STDIN } from '../../input.js';
import { required, text, wholeNumber, word } from '../../options.js';
import { headedTable } from '../../table.js';

const HANDLE = word("This side's handle");

export const begin = command({
  usage: 'begin',
  describe: "Begin a conversation, and print the initiator's handle",
  examples: ['spoolgc broker begin --from shop --to warehouse --contract Ordering'],
  options: (parser) =>
    parser.options({
      from: required('The initiating service'),
      to: required('The target service'),
      contract: required('The contract'),
      lifetime: text('End it with an error after this long (default: 30d)'),
    }),
  async run({ from, to, contract, lifetime }, invocation) {
    await invocation.print(
      await (await invocation.store()).broker.begin({ from, to, contract, lifetime }),
      (handle) => handle,
    );
  },
});

export const send = command({
  usage: 'send <conversation> <type> [file]',
  describe: 'Send a file, or the standard input, in a conversation',
  examples: ['spoolgc broker send 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c70 Order order.json'],
  options: (parser) =>
    parser
      .positional('conversation', HANDLE)
      .positional('type', word('The message type'))
      .positional('file', { type: 'string', describe: 'The body' }),
  async run({ conversation, type, file = STDIN }, invocation) {
    const { broker } = await invocation.store();
    const result = await broker.send(conversation, {
      type,
      body: await readWhole(file, LIMITS.validatedBytes),
    });
    await invocation.print(result, ({ sent }) =>
      sent ? 'Sent.' : 'Not sent: the other side has ended the conversation, or it has timed out.',
    );
  },
});

export const end = command({
  usage: 'end <conversation>',
  describe: 'End a conversation, and tell the other side',
  examples: ["spoolgc broker end 0199c2a4-7b1e-7c3a-9f10-5d2e8b6a4c70 --error 'out of stock'"],
  options: (parser) =>
    parser.positional('conversation', HANDLE).options({ error: text('End it with this error') }),
  async run({ conversation, error }, invocation) {
    const hasEnded = await (await invocation.store()).broker.end(conversation, { error });
    await invocation.print(hasEnded, () => (hasEnded ? 'Ended.' : 'It had ended already, or never began.'));
  },
});

export const conversations = command({
  usage: 'conversations',
  describe: 'List the conversations that are not over, oldest first',
  examples: ['spoolgc broker conversations'],
  options: (parser) => parser.options({ limit: text('The most to list (default: 50)') }),
  async run({ limit }, invocation) {
    const found = await (
      await invocation.store()
    ).broker.conversations({ limit: wholeNumber(limit, '--limit') });
    const rows = found.map((one) => [
      one.conversation,
      one.side,
      one.service,
      one.farService,
      one.state,
      String(one.sent),
      String(one.received),
      one.beganAt,
    ]);
    await invocation.print(found, () =>
      rows.length > 0
        ? headedTable(
            [['handle', 'side', 'service', 'with', 'state', 'sent', 'received', 'began'], ...rows],
            'lllllrrl',
          )
        : 'There is no conversation.',
    );
  },
});
