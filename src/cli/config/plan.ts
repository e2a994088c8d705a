import { checkKey } from '../../core/arguments.js';
import { checkApiTokens, parseEndpoint, type ApiToken } from '../../http/access.js';
import type { CollectorOptions } from '../../index.js';
import type { LogLevel } from '../log.js';
import { checkedAt, mistake, spelled } from './origin.js';
import { overridden, type Settings } from './settings.js';

/** Enough for the lease, both lanes of jobs and a request. Twelve stores then fit a server's default limit. */
const CONNECTIONS_PER_STORE = 4;

export interface Listening {
  readonly address: string;
  readonly token: string | undefined;
  readonly apiTokens: ApiToken[] | undefined;
}

export interface StorePlan {
  readonly name: string;
  /** With its password. */
  readonly address: string;
  readonly shownAddress: string;
  readonly connections: number | undefined;
  readonly collector: CollectorOptions;
  readonly logLevel: LogLevel;
  /** For this store alone. */
  readonly apiTokens: ApiToken[] | undefined;
}

export interface Plan {
  readonly listening: Listening | undefined;
  readonly logLevel: LogLevel;
  readonly stores: StorePlan[];
}

export function collectorOptions(settings: Settings): CollectorOptions {
  const { replicas, maxLag, rate, batchTime, volume, fill, engineId } = settings;
  const jobs = Object.keys(settings).filter((key): key is `job ${string}` => key.startsWith('job '));
  return {
    replicas: replicas?.value,
    maxLag: replicas?.value && maxLag?.value,
    rate: rate?.value,
    batchTime: batchTime?.value,
    volume: volume?.value === undefined ? undefined : { path: volume.value, fill: fill?.value },
    engineId: engineId?.value,
    schedules: Object.fromEntries(
      jobs.flatMap((key) => {
        const cron = settings[key]?.value;
        return cron === undefined ? [] : [[key.slice('job '.length), cron]];
      }),
    ),
  };
}

const NEEDS = [
  ['maxLag', 'replicas', 'replica'],
  ['fill', 'volume', 'volume'],
] as const;

/** Refuses a setting that does nothing for any of the stores that it is given for. */
export function refuseIdle(given: Settings, stores: readonly Settings[]): void {
  for (const [key, needed, option] of NEEDS) {
    const setting = given[key];
    if (setting?.value !== undefined && stores.every((store) => store[needed]?.value === undefined))
      throw mistake(setting.origin, `needs ${spelled(option, setting.origin.kind)}`);
  }
}

export function listeningOf(
  { listen, token, apiTokens }: Settings,
  notes: Set<string>,
): Listening | undefined {
  if (listen?.value === undefined) {
    for (const setting of [token, apiTokens]) {
      if (setting?.value === undefined) continue;
      const { origin } = setting;
      // Several daemons and their clients may share one environment.
      if (origin.kind !== 'environment') throw mistake(origin, `needs ${spelled('listen', origin.kind)}`);
      notes.add(`${origin.name} has no effect without --listen.`);
    }
    return undefined;
  }
  const address = listen.value;
  if (token?.value) checkedAt(token.origin, () => checkKey(token.value?.toWellFormed(), 'The token'));
  checkedAt(listen.origin, () => parseEndpoint(address, token?.value));
  if (apiTokens?.value) checkedAt(apiTokens.origin, () => checkApiTokens(apiTokens.value, token?.value));
  return { address, token: token?.value, apiTokens: apiTokens?.value };
}

/** `given` is what the command line and the environment say, which overrides the file for every store. */
export async function planFromFile(
  path: string,
  given: Settings,
  env: NodeJS.ProcessEnv,
  notes: Set<string>,
): Promise<Plan> {
  // No other command needs the YAML parser.
  const { readConfigFile } = await import('./config-file.js');
  const { top, stores: entries } = await readConfigFile(path, env);
  const common = overridden(top, given, notes);
  const listening = listeningOf(common, notes);

  const merged: Settings[] = [];
  const stores = entries.map(({ name, address, parsed, settings: { apiTokens, ...own } }): StorePlan => {
    const settings = { ...top, ...overridden(own, given, notes) };
    merged.push(settings);
    refuseIdle(own, [settings]);
    if (apiTokens?.value) {
      if (!listening) throw mistake(apiTokens.origin, 'needs listen', 'Write it at the top.');
      const all = [...(listening.apiTokens ?? []), ...apiTokens.value];
      checkedAt(apiTokens.origin, () => checkApiTokens(all, listening.token));
    }
    const isFile = parsed.engine.hasOneWriter;
    for (const setting of isFile ? [own.connections, settings.replicas] : []) {
      if (setting?.value !== undefined)
        throw mistake(
          setting.origin,
          `has no effect on ${name}, which is a SQLite file`,
          'Give it only to stores on a server.',
        );
    }
    return {
      name,
      address,
      shownAddress: parsed.name,
      connections: isFile
        ? undefined
        : (settings.connections?.value ?? parsed.connections ?? CONNECTIONS_PER_STORE),
      collector: collectorOptions(settings),
      logLevel: settings.logLevel?.value ?? 'info',
      apiTokens: apiTokens?.value,
    };
  });
  refuseIdle(common, merged);
  if (common.connections?.value && stores.every(({ connections }) => connections === undefined))
    throw mistake(common.connections.origin, 'has no effect on SQLite files', 'Leave it out.');
  return { listening, logLevel: common.logLevel?.value ?? 'info', stores };
}
