import { counted } from '../../../core/units.js';
import type { BrokerStatus } from '../../../index.js';
import { command } from '../../command.js';
import { excerpt, table } from '../../table.js';

export const enable = command({
  usage: 'enable',
  describe: 'Install the routines that send from SQL; safe to repeat',
  examples: ['spoolgc broker enable'],
  async run(_, invocation) {
    await (await invocation.store()).broker.enable();
    await invocation.print({ enabled: true }, () => [
      'The broker is enabled. The daemon moves what is sent.',
      invocation.next('broker activate NAME'),
    ]);
  },
});

function described({ kind, definition }: BrokerStatus['declarations'][number]): string {
  if (kind === 'type') return `validation: ${definition.validation}`;
  if (kind === 'contract')
    return Object.entries(definition.messages)
      .map(([type, sender]) => `${type} by ${sender}`)
      .join(', ');
  if (kind === 'service') return `accepts ${definition.contracts.join(', ') || 'nothing'}`;
  if (kind === 'route')
    return definition.withheld ? `${definition.address} (withheld in this copy)` : definition.address;
  if (kind !== 'activation') return '';
  const { procedure, statement = '', runAs, maxReaders } = definition;
  return `${procedure ?? excerpt(statement)}${runAs ? ` as ${runAs}` : ''}, ${maxReaders === 1 ? 'in sequence' : `${maxReaders} at once`}`;
}

export const status = command({
  usage: 'status',
  describe: 'Show the inbox, and what has been declared',
  examples: ['spoolgc broker status'],
  async run(_, invocation) {
    await invocation.print(
      await (await invocation.store()).broker.status(),
      ({ enabled, inbox, rejected, conversations, paused, declarations }) => [
        `The broker is ${enabled ? 'enabled' : 'not enabled'}. It has ${counted(inbox, 'row')} in the inbox, ${counted(rejected, 'rejected row')} and ${counted(conversations, 'conversation endpoint')}.`,
        ...(paused.length > 0 ? [`Paused: ${paused.join(', ')}`] : []),
        ...table(declarations.map((entry) => [entry.kind, entry.name, described(entry)])),
      ],
    );
  },
});
