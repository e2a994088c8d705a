import { shellWord } from '../../../core/shell.js';
import { counted } from '../../../core/units.js';
import { command } from '../../command.js';
import { FOUND_DAMAGE } from '../../errors.js';
import type { GlobalArgs } from '../../invocation.js';
import { flag, refuseOptions, word } from '../../options.js';
import { ARCHIVE, openWithoutStore, problemsInWords, sourceOf } from './source.js';

async function verifyFolder(path: string, args: GlobalArgs) {
  refuseOptions(args, ['accept-loss'], 'beside a folder, since the alarm is in the store');
  const folder = await openWithoutStore(path, args);
  return { name: folder.name, folder: folder.path, ...(await folder.verify()) };
}

export const verify = command({
  usage: 'verify <archive>',
  describe: 'Read every byte of an archive; exit 3 if any is damaged or missing',
  examples: ['spoolgc archive verify audit', 'spoolgc archive verify /mnt/backup/audit'],
  options: (parser) =>
    parser
      .positional('archive', word(ARCHIVE))
      .options({ 'accept-loss': flag('Raise no more alarm for the segments that are damaged now') }),
  async run(args, invocation) {
    const acceptLoss = args['accept-loss'];
    const source = await sourceOf(args.archive, invocation);
    const result =
      typeof source === 'string'
        ? await (await invocation.store()).archive.verify(source, { acceptLoss })
        : await verifyFolder(source.folder, args);
    const { ok, folder, problems, problemCount } = result;
    const examined = `${counted(result.messages, 'message')} in ${counted(result.segments, 'segment')}`;
    await invocation.print(result, () =>
      ok
        ? `No damage found in ${folder}: ${examined}.`
        : [
            `Found damage in ${folder} (${examined} examined).`,
            ...problemsInWords(problems, problemCount),
            ...(acceptLoss
              ? ['The loss is accepted, and these raise no more alarm.']
              : [
                  'Put those files back from a backup of the folder, and verify again.',
                  invocation.next(`archive verify ${shellWord(args.archive)}`),
                ]),
          ],
    );
    if (!ok && !acceptLoss) process.exitCode = FOUND_DAMAGE;
  },
});
