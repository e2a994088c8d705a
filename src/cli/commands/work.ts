import { setMaxListeners } from 'node:events';
import { invalid } from '../../core/arguments.js';
import { hasCode, messageOf } from '../../core/errors.js';
import { LONGEST_TIMER } from '../../core/time.js';
import { parseDuration } from '../../core/units.js';
import type { Handler } from '../../index.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { createLogger } from '../log.js';
import { repeatable, text, wholeNumber, word } from '../options.js';
import { inheritedEnvironment } from '../program/environment.js';
import { CannotStart, checkExecutable } from '../program/executable.js';
import { checkTemporaryFolder, handOver } from '../program/handover.js';
import { ProgramFailure, runProgram } from '../program/run.js';
import { watchForStop } from '../program/stopping.js';

function parseTimeout(value: string, option: string, least?: number): number {
  const ms = parseDuration(value, option, least);
  if (ms > LONGEST_TIMER) throw invalid(option, value, 'at most 24 days');
  return ms;
}

/** Not AbortSignal.any, with which Node 20 keeps every signal that was ever derived from `lasting`. */
async function withEither(
  own: AbortSignal,
  lasting: AbortSignal,
  use: (signal: AbortSignal) => Promise<void>,
) {
  const either = new AbortController();
  const abort = () => {
    either.abort(own.reason ?? lasting.reason);
  };
  for (const signal of [own, lasting]) signal.addEventListener('abort', abort);
  await use(either.signal).finally(() => {
    lasting.removeEventListener('abort', abort);
  });
}

export const work = command({
  usage: 'work <name>',
  afterDashes: '<command> [arg...]',
  describe: 'Run a program for each message, with the body on its stdin. Exit 0 acknowledges',
  examples: [
    'spoolgc work billing -- python3 bill.py',
    'spoolgc work thumbnails --concurrency 4 --timeout 5m -- ./resize --width 200',
  ],
  options: (parser) =>
    parser.positional('name', word("The subscription's name")).options({
      concurrency: text('The most programs that run at once (default: 1)'),
      lease: text("In place of the subscription's lease. It is renewed while the program runs"),
      timeout: text('End a program that has run for this long, and fail its attempt (default: never)'),
      'stop-timeout': text('How long running programs get to finish after SIGTERM or Ctrl-C (default: 15s)'),
      'pass-env': repeatable(
        'Let the program have a variable that is withheld: PGPASSWORD or a SPOOLGC_ one',
      ),
    }),
  async run({ name, lease, ...options }, invocation) {
    const [file, ...args] = invocation.afterDashes;
    if (!file)
      throw usageError('The command is missing.', 'Write it after "--": spoolgc work NAME -- COMMAND.');
    const concurrency = wholeNumber(options.concurrency, '--concurrency') ?? 1;
    const timeout = options.timeout === undefined ? undefined : parseTimeout(options.timeout, '--timeout');
    const stopTimeout = parseTimeout(options['stop-timeout'] ?? '15s', '--stop-timeout', 0);
    await checkExecutable(file);
    await checkTemporaryFolder();
    const store = await invocation.store();
    const { address } = invocation;
    const inherited = inheritedEnvironment({ address, name: store.name }, options['pass-env'] ?? []);

    const logger = createLogger('info', invocation.wantsJson);
    const stopping = watchForStop(stopTimeout);
    setMaxListeners(0, stopping.overdue);
    let fatal: Error | undefined;
    const giveUp = (error: Error) => {
      fatal ??= error;
      stopping.ask('an error');
      void worker.stop();
    };

    const handle: Handler = (delivery, context) =>
      withEither(context.signal, stopping.overdue, (signal) =>
        handOver(delivery, signal, ({ stdin, variables }) =>
          runProgram({ file, args, timeout }, { stdin, env: { ...inherited, ...variables }, signal }),
        ),
      ).catch(async (error: unknown) => {
        if (error instanceof CannotStart) {
          giveUp(error);
          await store.giveBack(delivery);
        }
        throw error;
      });

    // A handler always ends once it is overdue, so the worker never has to abandon one.
    const worker = store.work(name, handle, { concurrency, lease, stopTimeout: LONGEST_TIMER });
    worker.on('error', (error, delivery) => {
      if (hasCode(error, 'UNKNOWN_SUBSCRIPTION')) giveUp(error);
      else if (!(fatal && (error instanceof CannotStart || hasCode(error, 'LEASE_LOST'))))
        logger.warn(
          { id: delivery?.id, attempt: delivery?.attempt },
          error instanceof ProgramFailure ? error.outcome : messageOf(error),
        );
    });
    logger.info({ store: store.name, subscription: name, concurrency }, 'started');
    logger.info({ cause: await stopping.asked }, 'stopping');
    await worker.stop();
    if (fatal) throw fatal;
    logger.info('stopped');
  },
});
