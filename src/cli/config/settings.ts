import { resolve } from 'node:path';
import { checkVolume } from '../../admin/volume.js';
import { checkChoice, checkName, withoutEffect } from '../../core/arguments.js';
import { readSecretFile } from '../../core/secret-file.js';
import { parseDuration } from '../../core/units.js';
import { checkCron, jobNamed } from '../../daemon/schedules.js';
import { parseApiTokens, readApiTokens, type ApiToken } from '../../http/access.js';
import { LOG_LEVELS, type LogLevel } from '../log.js';
import { pairs, parseCount } from '../options.js';
import { checkedAt, inWords, mistake, spelled, type Origin } from './origin.js';
import { nearest } from './suggest.js';

interface Values {
  listen: string;
  token: string;
  apiTokens: ApiToken[];
  logLevel: LogLevel;
  replicas: string[];
  maxLag: number;
  rate: number;
  batchTime: number;
  volume: string;
  fill: string;
  engineId: string;
  connections: number;
  /** Each job's schedule is overridden by itself. */
  [job: `job ${string}`]: string;
}

/** What was given in one place. A setting without a value goes back to the built-in default. */
export type Settings = { [Key in keyof Values]?: { value: Values[Key] | undefined; origin: Origin } };

function option<Key extends keyof Values>(key: Key, parse: (text: string, what: string) => Values[Key]) {
  return { key, parse };
}

/** Programs that write JSON may give 5 as 5.0. With three zeros it could mean 5,000. */
const count = (text: string, what: string) => parseCount(text.replace(/\.0$/, ''), what);

/** The options that have one value, by their name on the command line. */
const OPTIONS = {
  listen: option('listen', (text) => text),
  token: option('token', (text) => text),
  'token-file': option('token', (path) => readSecretFile(path, 'token')),
  'api-token': option('apiTokens', parseApiTokens),
  'api-token-file': option('apiTokens', (path) => readApiTokens(path)),
  'log-level': option('logLevel', (text, what) => checkChoice(text, what, LOG_LEVELS)),
  schedule: option('job rollup', (text) => checkCron(text, 'rollup')),
  'max-lag': option('maxLag', parseDuration),
  rate: option('rate', (text, what) => count(text.replace(/\/s$/, ''), what)),
  'batch-time': option('batchTime', parseDuration),
  volume: option('volume', (path) => resolve(path)),
  fill: option('fill', (fill, what) => (checkVolume({ path: '.', fill }, what), fill)),
  'engine-id': option('engineId', checkName),
  connections: option('connections', count),
};

export type OptionName = keyof typeof OPTIONS;
export const OPTION_NAMES = Object.keys(OPTIONS) as OptionName[];

export function set<Key extends keyof Values>(
  settings: Settings,
  key: Key,
  value: Values[Key] | undefined,
  origin: Origin,
): void {
  const earlier = settings[key]?.origin;
  if (earlier && (key as string) === 'job rollup' && origin.kind === 'command line')
    throw withoutEffect('schedule (--schedule)', 'beside a schedule for the job rollup', 'Give one of them.');
  if (earlier) throw mistake(origin, `sets the same as ${inWords(earlier)}`, 'Give one of them.');
  Object.assign(settings, { [key]: { value, origin } });
}

export function setOption(
  settings: Settings,
  name: OptionName,
  text: string | undefined,
  origin: Origin,
): void {
  const { key, parse } = OPTIONS[name];
  set(settings, key, text === undefined ? text : checkedAt(origin, () => parse(text, origin.name)), origin);
}

export function setJob(settings: Settings, job: string, cron: string | undefined, origin: Origin): void {
  const checked = checkedAt(origin, () => (jobNamed(job), cron === undefined ? cron : checkCron(cron, job)));
  set(settings, `job ${job}`, checked, origin);
}

export type DaemonArgs = Partial<Record<OptionName, string> & Record<'job' | 'replica', string[]>>;

function settingsFrom(kind: Origin['kind'], args: DaemonArgs): Settings {
  const settings: Settings = {};
  const originOf = (name: string): Origin => ({ kind, name: spelled(name, kind) });
  for (const name of OPTION_NAMES)
    if (args[name] !== undefined) setOption(settings, name, args[name], originOf(name));
  for (const [job, cron] of Object.entries(pairs(args.job, originOf('job').name)))
    setJob(settings, job.trim(), cron, originOf('job'));
  if (args.replica) set(settings, 'replicas', args.replica, originOf('replica'));
  return settings;
}

function fromEnvironment(env: NodeJS.ProcessEnv): Settings {
  // An env file that was saved on Windows leaves a carriage return in each value.
  const read = (name: string) => env[spelled(name, 'environment')]?.trim() || undefined;
  return settingsFrom('environment', {
    ...Object.fromEntries(OPTION_NAMES.map((name) => [name, read(name)])),
    job: read('job')
      ?.split(/\s*[;\n]\s*/)
      .filter(Boolean),
    replica: read('replica')?.split(/\s+/),
  });
}

/** Only near misses: Kubernetes sets SPOOLGC_PORT and more for a service of that name. */
function misspeltVariables(env: NodeJS.ProcessEnv): string[] {
  const known = [...OPTION_NAMES, 'job', 'replica', 'store', 'config'];
  const variables = known.map((name) => spelled(name, 'environment'));
  return Object.keys(env).flatMap((variable) => {
    const word = /^spoolgc_(.*)/i.exec(variable)?.[1];
    const meant = word === undefined || variables.includes(variable) ? undefined : nearest(word, known);
    return meant ? `${variable} has no effect. Did you mean ${spelled(meant, 'environment')}?` : [];
  });
}

/** `over` wins, and `notes` gets a sentence for each setting that lost. */
export function overridden(under: Settings, over: Settings, notes: Set<string>): Settings {
  for (const key of Object.keys(over) as (keyof Settings)[]) {
    const [loser, winner] = [under[key], over[key]];
    if (loser && winner) notes.add(`${winner.origin.name} overrides ${inWords(loser.origin)}.`);
  }
  return { ...under, ...over };
}

/** The command line over the environment. */
export function givenSettings(args: DaemonArgs, env: NodeJS.ProcessEnv, notes: Set<string>): Settings {
  for (const note of misspeltVariables(env)) notes.add(note);
  return overridden(fromEnvironment(env), settingsFrom('command line', args), notes);
}
