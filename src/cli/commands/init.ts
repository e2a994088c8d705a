import { schemaScript } from '../../db/migrations.js';
import { parseAddress } from '../../engines/open.js';
import { schemaToolWarnings } from '../../engines/schema-tools.js';
import { command } from '../command.js';
import { printJson } from '../json-output.js';
import { flag } from '../options.js';
import { write } from '../terminal.js';

export const init = command({
  usage: 'init',
  describe: 'Create the store, or upgrade it; safe to repeat',
  examples: [
    'spoolgc init',
    'spoolgc init --store postgres://app@db.example.com/shop',
    'spoolgc init --store mysql://app@db.example.com/shop',
  ],
  options: (parser) =>
    parser.options({ 'print-sql': flag("Print the SQL for the address's engine, and connect to nothing") }),
  async run(args, invocation) {
    if (args['print-sql']) {
      const sql = schemaScript(parseAddress(invocation.address));
      return invocation.wantsJson ? printJson({ sql }) : write(sql);
    }
    const { name, context } = await invocation.store({ migrate: true });
    const warnings = invocation.wantsJson ? [] : await schemaToolWarnings(context.db, process.cwd());
    await invocation.print({ store: name }, () => [
      `The store at ${name} is ready.`,
      ...warnings,
      invocation.next('subscribe NAME --topic TOPIC'),
    ]);
  },
});
