import { formatCount } from '../../core/units.js';
import { JOB_NAMES } from '../../daemon/schedules.js';
import { command } from '../command.js';
import { word } from '../options.js';
import { figuresInWords, STAGES } from '../report-text.js';
import { table } from '../table.js';

export const run = command({
  usage: 'run <job>',
  describe: "Run one of the daemon's jobs, once",
  examples: ['spoolgc run rollup'],
  options: (parser) =>
    parser.positional('job', { ...word(`One of: ${JOB_NAMES.join(', ')}`), choices: JOB_NAMES }),
  async run({ job }, invocation) {
    const result = await (await invocation.store()).runJob(job, { signal: invocation.interruption() });
    await invocation.print(result, ({ durationMs, figures, before, after }) => [
      `Ran ${job} in ${formatCount(durationMs)} ms: ${figuresInWords(figures)}.`,
      ...table(
        [
          ['', 'before', 'after'],
          ['log being written', String(before.activeLog), String(after.activeLog)],
          ...STAGES.map(([stage, label]) => [label, formatCount(before[stage]), formatCount(after[stage])]),
        ],
        'lrr',
      ),
    ]);
  },
});
