import { amountInWords } from '../../admin/wording.js';
import { counted, formatSize } from '../../core/units.js';
import { parseAddress } from '../../engines/open.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { flag, text } from '../options.js';
import { note, showProgress } from '../terminal.js';

export const copy = command({
  usage: 'copy',
  describe: 'Copy or move everything to another store',
  examples: [
    'spoolgc copy --to postgres://app@db.example.com/shop --move',
    'spoolgc copy --to backup.db',
    'spoolgc copy --unseal',
  ],
  options: (parser) =>
    parser.options({
      to: text('The address of the target, which must be new or empty'),
      move: flag('Seal this store against writes first, so that none is left behind'),
      unseal: flag('Undo the seal of --move, and copy nothing'),
    }),
  async run({ to, move, unseal }, invocation) {
    if (unseal ? to !== undefined || move : to === undefined)
      throw usageError('Pass either --to ADDRESS or --unseal.');
    const store = await invocation.store();
    if (to === undefined) {
      return invocation.print(await store.unseal(), (wasSealed) =>
        wasSealed
          ? 'The store takes writes again. What was written to its copy is not here.'
          : 'The store was not sealed.',
      );
    }
    const result = await store
      .copyTo(to, {
        move,
        onProgress({ table, rows, bytes, totalBytes }) {
          showProgress(
            bytes,
            totalBytes,
            `${counted(rows, 'row')}, ${formatSize(bytes)}: ${table ?? 'verifying'}`,
          );
        },
      })
      .catch(async (error: unknown) => {
        const isSealed = move && (await store.report().catch(() => undefined))?.movedTo !== undefined;
        if (isSealed)
          note(
            `The source is sealed. Run the same command again, or undo the seal. ${invocation.next('copy --unseal')}`,
          );
        throw error;
      });
    const { engine } = parseAddress(result.to);
    const { enabled, declarations } = await store.broker.status();
    const lacksRoutines = engine.hasRoutines && enabled;
    const hasForeignActivations =
      engine !== store.context.db.engine && declarations.some(({ kind }) => kind === 'activation');
    const lacksFolders = !move && (await store.archive.list()).length > 0;
    const lacksRoutes = !move && declarations.some(({ kind }) => kind === 'route');
    return invocation.print(result, ({ messages, bytes, moved }) => [
      `${moved ? 'Moved' : 'Copied'} ${amountInWords({ messages, bytes })} to ${result.to}. The checksums agree.`,
      moved
        ? 'Writes to the old store now fail with STORE_MOVED. Point the applications and the daemon at the new one.'
        : 'The source is unchanged. What is written to it from now on is not in the copy.',
      ...(lacksFolders
        ? [
            "The archives' folders stay with the source. Before you use the copy, run `spoolgc archive create NAME --update --to FOLDER` on it for each archive.",
          ]
        : []),
      ...(lacksRoutes
        ? [
            'The copy forwards nothing to other stores. If it replaces the source, run `spoolgc broker route SERVICE --to ADDRESS` on it for each route.',
          ]
        : []),
      ...(lacksRoutines
        ? ['Stored routines are not copied: run `spoolgc broker enable` on the new store.']
        : []),
      ...(hasForeignActivations
        ? [
            'The activations are for the old engine: run `spoolgc broker activate` for each before you start the daemon.',
          ]
        : []),
    ]);
  },
});
