import { once } from 'node:events';
import { checkReplicas } from '../../batch/throttle.js';
import { readSecretFile } from '../../core/secret-file.js';
import { JOB_NAMES, resolveSchedules } from '../../daemon/schedules.js';
import { parseEndpoint } from '../../http/access.js';
import { command } from '../command.js';
import { usageError } from '../errors.js';
import { createLogger, LOG_LEVELS } from '../log.js';
import { oneOf, pairs, repeatable, text } from '../options.js';
import { PACING_OPTIONS, pacingFrom } from '../pacing-options.js';

export const daemon = command({
  usage: 'daemon',
  describe: 'Collect garbage on a schedule, until SIGTERM or SIGINT',
  examples: [
    'spoolgc daemon --listen 9464',
    "spoolgc daemon --schedule '* * * * *' --job 'purge=30 2 * * *'",
  ],
  options: (parser) =>
    parser.options({
      schedule: text("When the jobs run, as a cron expression in UTC (default: '*/10 * * * * *')"),
      job: repeatable(`JOB=CRON, a schedule of its own for one of: ${JOB_NAMES.join(', ')}`),
      listen: text('Serve the dashboard, metrics and probes at PORT (on loopback) or HOST:PORT'),
      'token-file': text('A file with the token that --listen asks for; else SPOOLGC_TOKEN'),
      ...PACING_OPTIONS,
      volume: text(
        "A path on the database's disk. Once that is fuller than --fill, release messages that only retention keeps",
      ),
      fill: text('How full that disk may get (default: 85%)'),
      'engine-id': text("This daemon's name in reports (default: the host's name)"),
      'log-level': oneOf(LOG_LEVELS, 'The lowest level that is logged', 'info'),
    }),
  async run(args, invocation) {
    const schedules = pairs(args.job, '--job');
    const resolved = resolveSchedules(args.schedule, schedules);
    const pacing = pacingFrom(args);
    if (args.fill !== undefined && args.volume === undefined) throw usageError('--fill needs --volume.');
    const tokenFile = args['token-file'];
    if (tokenFile !== undefined && args.listen === undefined)
      throw usageError('--token-file needs --listen.');
    const token =
      tokenFile === undefined ? process.env.SPOOLGC_TOKEN || undefined : readSecretFile(tokenFile, 'token');
    if (args.listen !== undefined) parseEndpoint(args.listen, token);
    const interruption = invocation.interruption();
    const logger = createLogger(args['log-level'] ?? 'info', invocation.wantsJson);
    const store = await invocation.store();
    await checkReplicas(store.context.db, pacing);
    logger.info(
      {
        store: store.name,
        schedules: Object.fromEntries([...resolved].map(([job, cron]) => [job.name, cron])),
      },
      'started',
    );
    const collector = store.startCollector({
      ...pacing,
      volume: args.volume === undefined ? undefined : { path: args.volume, fill: args.fill },
      schedule: args.schedule,
      schedules,
      engineId: args['engine-id'],
      logger,
    });
    if (args.listen !== undefined)
      logger.info({ url: await collector.listen(args.listen, { token }) }, 'listening');
    if (!interruption.aborted) await once(interruption, 'abort');
    logger.info({ signal: interruption.reason as string }, 'stopping');
    await store.close();
    logger.info('stopped');
  },
});
