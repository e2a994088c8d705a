import { messageOf } from '../../core/errors.js';
import { SECOND, sleep } from '../../core/time.js';
import type { Report } from '../../index.js';
import { command } from '../command.js';
import type { Invocation } from '../invocation.js';
import { flag } from '../options.js';
import { reportInWords } from '../report-text.js';
import { laidOut, note, printLines, redraw } from '../terminal.js';

const WATCH_EVERY = 2 * SECOND;

/** Not a race with one lasting promise, which would keep every result in memory. */
function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const giveUp = () => resolve(undefined);
    signal.addEventListener('abort', giveUp);
    void work.then(resolve, reject).finally(() => signal.removeEventListener('abort', giveUp));
  });
}

/** Goes on through a failure, and never leaves old figures looking current. */
async function watch(read: () => Promise<Report>, invocation: Invocation): Promise<void> {
  const interruption = invocation.interruption();
  while (!interruption.aborted) {
    const start = performance.now();
    const result = await unlessAborted(read().catch(messageOf), interruption);
    if (result === undefined) return;
    if (!invocation.wantsJson) {
      const lines = typeof result === 'string' ? [result] : reportInWords(result, invocation);
      const screen = laidOut([...lines, '', `As of ${new Date().toISOString()}. Ctrl-C ends this.`]);
      await (process.stdout.isTTY ? redraw(screen) : printLines([...screen, '']));
    } else if (typeof result === 'string') note(result);
    else await printLines([JSON.stringify(result)]);
    await sleep(Math.max(WATCH_EVERY, 2 * (performance.now() - start)), interruption);
  }
}

export const report = command({
  usage: 'report',
  describe: 'Show what is stored, who holds it, and how the collector is doing',
  examples: ['spoolgc report', 'spoolgc report --watch', 'spoolgc report --exact --json'],
  options: (parser) =>
    parser.options({
      exact: flag("Scan the store now, instead of using the daemon's last sample"),
      watch: flag('Redraw every 2 seconds; with --json, print a line each time'),
    }),
  async run({ exact, ...args }, invocation) {
    const store = await invocation.store();
    if (args.watch) return watch(() => store.report({ exact }), invocation);
    return invocation.print(await store.report({ exact }), (result) => reportInWords(result, invocation));
  },
});
