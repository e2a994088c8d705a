import { counted } from '../../core/units.js';
import { JOB_NAMES } from '../../daemon/schedules.js';
import { command } from '../command.js';
import { collectorOptions, listeningOf, planFromFile, refuseIdle, type Plan } from '../config/plan.js';
import { givenSettings } from '../config/settings.js';
import { serveMany } from '../daemon/serve-many.js';
import { serveOne } from '../daemon/serve-one.js';
import { usageError } from '../errors.js';
import type { Invocation } from '../invocation.js';
import { createLogger, LOG_LEVELS, type LogLevel } from '../log.js';
import { flag, oneOf, refuseOptions, repeatable, text } from '../options.js';
import { PACING_OPTIONS } from '../pacing-options.js';

function printPlan({ stores }: Plan, notes: Set<string>, invocation: Invocation): Promise<void> {
  const listed = stores.map(({ name, shownAddress }) => ({ name, address: shownAddress }));
  return invocation.print({ stores: listed, notes: [...notes] }, () => [
    `The file is valid, and has ${counted(stores.length, 'store')}. No store was opened.`,
    ...listed.map(({ name, address }) => `  ${name}: ${address}`),
    ...notes,
  ]);
}

export const daemon = command({
  usage: 'daemon',
  describe: 'Collect garbage on a schedule, until SIGTERM or SIGINT',
  examples: [
    'spoolgc daemon --listen 9464',
    "spoolgc daemon --schedule '* * * * *' --job 'purge=30 2 * * *'",
    'spoolgc daemon --config /etc/spoolgc/spoolgc.yaml',
    'SPOOLGC_LISTEN=9464 SPOOLGC_LOG_LEVEL=warn spoolgc daemon',
  ],
  options: (parser) =>
    parser.options({
      config: text('Serve all the stores in this YAML or JSON file'),
      check: flag('Only check the file of --config'),
      schedule: text("When the jobs run, as a cron expression in UTC (default: '*/10 * * * * *')"),
      job: repeatable(`JOB=CRON, a schedule of its own for one of: ${JOB_NAMES.join(', ')}`),
      listen: text('Serve the dashboard, metrics and probes at PORT (on loopback) or HOST:PORT'),
      'token-file': text('A file with the read-only token that --listen asks for; else SPOOLGC_TOKEN'),
      'api-token-file': text('A file with the tokens that turn the HTTP API on; else SPOOLGC_API_TOKEN'),
      ...PACING_OPTIONS,
      volume: text(
        "A path on the database's disk. Once that is fuller than --fill, release messages that only retention keeps",
      ),
      fill: text('How full that disk may get (default: 85%)'),
      connections: text('The most connections to a server (default: 10, or with --config 4 for each store)'),
      'engine-id': text("This daemon's name in reports (default: the host's name)"),
      'log-level': oneOf(LOG_LEVELS, 'The lowest level that is logged', 'info'),
    }),
  async run(args, invocation) {
    const { env } = process;
    const notes = new Set<string>();
    const startLog = (level: LogLevel) => {
      const logger = createLogger(level, invocation.wantsJson);
      for (const note of notes) logger.warn(note);
      return logger;
    };
    const given = givenSettings(args, env, notes);
    if (args.config !== undefined) refuseOptions(args, ['store'], 'beside --config');
    const fromEnv = env.SPOOLGC_CONFIG?.trim() || undefined;
    if (fromEnv && (args.store ?? args.config) !== undefined)
      notes.add(`${args.store === undefined ? '--config' : '--store'} overrides SPOOLGC_CONFIG.`);
    const config = args.store === undefined ? (args.config ?? fromEnv) : undefined;

    if (config === undefined) {
      if (args.check) throw usageError('--check needs --config.');
      refuseIdle(given, [given]);
      const plan = { collector: collectorOptions(given), listening: listeningOf(given, notes) };
      const stop = invocation.interruption();
      const logger = startLog(given.logLevel?.value ?? 'info');
      return serveOne(await invocation.store({ connections: given.connections?.value }), plan, logger, stop);
    }

    const plan = await planFromFile(config, given, env, notes);
    if (env.SPOOLGC_STORE && !plan.stores.some(({ address }) => address === env.SPOOLGC_STORE))
      notes.add('SPOOLGC_STORE has no effect beside a config file.');
    if (args.check) return printPlan(plan, notes, invocation);
    await serveMany(plan, startLog(plan.logLevel), invocation.interruption());
    // The connections to a frozen database would keep the process alive until they time out.
    process.exit();
  },
});
