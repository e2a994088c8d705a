import { REMOVABLE } from '../../../broker/declarations.js';
import { quoted } from '../../../core/errors.js';
import { VALIDATIONS } from '../../../store/message-types.js';
import { command } from '../../command.js';
import { usageError } from '../../errors.js';
import { readJsonFile } from '../../input.js';
import type { Invocation } from '../../invocation.js';
import { oneOf, repeatable, required, text, word } from '../../options.js';

const declared = (invocation: Invocation, kind: string, name: string) =>
  invocation.print({ kind, name }, () => `Declared the ${kind} ${quoted(name)}.`);

export const type = command({
  usage: 'type <name>',
  describe: 'Declare a message type',
  examples: [
    'spoolgc broker type Order --schema order.schema.json',
    'spoolgc broker type Receipt --validation xml',
  ],
  options: (parser) =>
    parser.positional('name', word("The type's name")).options({
      validation: oneOf(VALIDATIONS, 'What a body must be', 'none'),
      schema: text('A file with a JSON Schema'),
    }),
  async run({ name, validation, ...args }, invocation) {
    const schema = args.schema === undefined ? undefined : ((await readJsonFile(args.schema)) as object);
    await (await invocation.store()).broker.messageType(name, { validation, schema });
    await declared(invocation, 'type', name);
  },
});

export const contract = command({
  usage: 'contract <name>',
  describe: 'Declare who may send which message types',
  examples: ['spoolgc broker contract Ordering --initiator Order --target Receipt'],
  options: (parser) =>
    parser.positional('name', word("The contract's name")).options({
      initiator: repeatable('A type that the initiator may send'),
      target: repeatable('A type that the target may send'),
      any: repeatable('A type that either may send'),
    }),
  async run({ name, ...args }, invocation) {
    const messages = (['initiator', 'target', 'any'] as const).flatMap((sender) =>
      (args[sender] ?? []).map((typeName) => [typeName, sender] as const),
    );
    if (new Map(messages).size < messages.length)
      throw usageError('A type is named twice.', 'Use --any for one that both sides send.');
    await (await invocation.store()).broker.contract(name, Object.fromEntries(messages));
    await declared(invocation, 'contract', name);
  },
});

export const service = command({
  usage: 'service <name>',
  describe: 'Declare a service; its queue is the subscription of that name',
  examples: ['spoolgc broker service warehouse --contract Ordering'],
  options: (parser) =>
    parser
      .positional('name', word("The service's name"))
      .options({ contract: repeatable('A contract under which it can be a target') }),
  async run({ name, ...args }, invocation) {
    await (await invocation.store()).broker.service(name, { contracts: args.contract });
    await declared(invocation, 'service', name);
  },
});

export const route = command({
  usage: 'route <service>',
  describe: 'Say that a service lives in another store',
  examples: [
    "spoolgc broker route warehouse --to 'mysql://broker@db2.example.com/stock?password-file=/etc/spoolgc/stock'",
  ],
  options: (parser) =>
    parser
      .positional('service', word("The service's name"))
      .options({ to: required("That store's address") }),
  async run(args, invocation) {
    await (await invocation.store()).broker.route(args.service, args.to);
    await declared(invocation, 'route', args.service);
  },
});

export const remove = command({
  usage: 'remove <kind> <name>',
  describe: 'Remove a declaration; a queue stays until it is unsubscribed',
  examples: ['spoolgc broker remove activation rebuild_summary'],
  options: (parser) =>
    parser
      .positional('kind', { ...word(REMOVABLE.join(', ')), choices: REMOVABLE })
      .positional('name', word('Its name')),
  async run({ kind, name }, invocation) {
    const wasThere = await (await invocation.store()).broker.remove(kind, name);
    await invocation.print(wasThere, () =>
      wasThere ? `Removed the ${kind} ${quoted(name)}.` : `There was no ${kind} ${quoted(name)}.`,
    );
  },
});
